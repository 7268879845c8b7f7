# The fields of Volcano's Queue that kube-berth reads. Like Volcano's own, it has a status subresource.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: scheduling.volcano.sh
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [q]}
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                parent: {type: string}
                weight: {type: integer, format: int32, minimum: 1}
                priority: {type: integer, format: int32}
                reclaimable: {type: boolean}
                guarantee:
                  type: object
                  properties:
                    resource: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                deserved: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                capability: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
