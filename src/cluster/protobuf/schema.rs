//! The fields of pods and nodes that the model reads, by their numbers in `k8s.io/api`. A number is never reused, so
//! these hold for every release. A test fails if the model reads a field that is missing here.

use Shape::*;

/// The fields of one kind of message that are kept.
pub type Message = &'static [Field];

/// A field's number in protobuf, its name in JSON, and what it holds.
pub struct Field(pub u64, pub &'static str, pub Shape);

/// What a field holds.
pub enum Shape {
    Text,
    Number,
    Flag,
    Quantity,
    Time,
    Object(Message),
    /// A message whose fields JSON shows among those of its parent.
    Inline(Message),
    List(&'static Shape),
    Map(&'static Shape),
    /// A map of text, of which only the keys that the model reads are kept.
    Annotations,
}

const TEXTS: Shape = List(&Text);
const LABELS: Shape = Map(&Text);
const RESOURCES: Shape = Map(&Quantity);

pub const STATUS: Message = &[
    Field(3, "message", Text),
    Field(5, "details", Object(&[Field(5, "retryAfterSeconds", Number)])),
    Field(6, "code", Number),
];

pub const LIST_METADATA: Message = &[Field(2, "resourceVersion", Text), Field(3, "continue", Text)];

const METADATA: Message = &[
    Field(1, "name", Text),
    Field(3, "namespace", Text),
    Field(5, "uid", Text),
    Field(6, "resourceVersion", Text),
    Field(7, "generation", Number),
    Field(8, "creationTimestamp", Time),
    Field(9, "deletionTimestamp", Time),
    Field(11, "labels", LABELS),
    Field(12, "annotations", Annotations),
    Field(13, "ownerReferences", List(&Object(OWNER))),
];

const OWNER: Message = &[
    Field(1, "kind", Text),
    Field(3, "name", Text),
    Field(4, "uid", Text),
    Field(5, "apiVersion", Text),
    Field(6, "controller", Flag),
];

pub const NODE: Message = &[
    Field(1, "metadata", Object(METADATA)),
    Field(2, "spec", Object(NODE_SPEC)),
    Field(3, "status", Object(NODE_STATUS)),
];

const NODE_SPEC: Message = &[Field(4, "unschedulable", Flag), Field(5, "taints", List(&Object(TAINT)))];

const TAINT: Message = &[Field(1, "key", Text), Field(2, "value", Text), Field(3, "effect", Text)];

const NODE_STATUS: Message = &[
    Field(2, "allocatable", RESOURCES),
    Field(7, "nodeInfo", Object(&[Field(7, "kubeletVersion", Text)])),
    Field(8, "images", List(&Object(IMAGE))),
    Field(14, "declaredFeatures", TEXTS),
];

const IMAGE: Message = &[Field(1, "names", TEXTS), Field(2, "sizeBytes", Number)];

pub const POD: Message = &[
    Field(1, "metadata", Object(METADATA)),
    Field(2, "spec", Object(POD_SPEC)),
    Field(3, "status", Object(POD_STATUS)),
];

const POD_SPEC: Message = &[
    Field(1, "volumes", List(&Object(VOLUME))),
    Field(2, "containers", List(&Object(CONTAINER))),
    Field(5, "activeDeadlineSeconds", Number),
    Field(7, "nodeSelector", LABELS),
    Field(10, "nodeName", Text),
    Field(11, "hostNetwork", Flag),
    Field(18, "affinity", Object(AFFINITY)),
    Field(19, "schedulerName", Text),
    Field(20, "initContainers", List(&Object(CONTAINER))),
    Field(22, "tolerations", List(&Object(TOLERATION))),
    Field(25, "priority", Number),
    Field(31, "preemptionPolicy", Text),
    Field(32, "overhead", RESOURCES),
    Field(33, "topologySpreadConstraints", List(&Object(SPREAD))),
    Field(37, "hostUsers", Flag),
    Field(38, "schedulingGates", List(&Object(&[Field(1, "name", Text)]))),
    Field(39, "resourceClaims", List(&Object(CLAIM))),
    Field(40, "resources", Object(REQUIREMENTS)),
    Field(42, "workloadRef", Object(&[])),
    Field(43, "schedulingGroup", Object(&[Field(1, "podGroupName", Text)])),
];

const CONTAINER: Message = &[
    Field(1, "name", Text),
    Field(2, "image", Text),
    Field(6, "ports", List(&Object(PORT))),
    Field(8, "resources", Object(REQUIREMENTS)),
    Field(9, "volumeMounts", List(&Object(&[Field(8, "bindMountOptions", TEXTS)]))),
    Field(24, "restartPolicy", Text),
    Field(25, "restartPolicyRules", List(&Object(&[Field(1, "action", Text)]))),
];

const PORT: Message = &[Field(2, "hostPort", Number), Field(4, "protocol", Text), Field(5, "hostIP", Text)];

const REQUIREMENTS: Message = &[Field(1, "limits", RESOURCES), Field(2, "requests", RESOURCES)];

const CLAIM: Message = &[Field(1, "name", Text), Field(3, "resourceClaimName", Text)];

const TOLERATION: Message = &[
    Field(1, "key", Text),
    Field(2, "operator", Text),
    Field(3, "value", Text),
    Field(4, "effect", Text),
    Field(5, "tolerationSeconds", Number),
];

const VOLUME: Message = &[Field(1, "name", Text), Field(2, "volumeSource", Inline(VOLUME_SOURCE))];

const VOLUME_SOURCE: Message = &[
    Field(3, "gcePersistentDisk", Object(&[Field(1, "pdName", Text), Field(4, "readOnly", Flag)])),
    Field(4, "awsElasticBlockStore", Object(&[Field(1, "volumeID", Text), Field(4, "readOnly", Flag)])),
    Field(8, "iscsi", Object(&[Field(2, "iqn", Text), Field(6, "readOnly", Flag)])),
    Field(10, "persistentVolumeClaim", Object(&[Field(1, "claimName", Text), Field(2, "readOnly", Flag)])),
    Field(11, "rbd", Object(RBD)),
    Field(13, "cinder", Object(&[Field(1, "volumeID", Text), Field(3, "readOnly", Flag)])),
    Field(22, "azureDisk", Object(&[Field(2, "diskURI", Text), Field(5, "readOnly", Flag)])),
    Field(24, "portworxVolume", Object(&[Field(1, "volumeID", Text), Field(3, "readOnly", Flag)])),
    Field(29, "ephemeral", Object(&[])),
    Field(30, "image", Object(&[Field(1, "reference", Text)])),
];

const RBD: Message = &[
    Field(1, "monitors", TEXTS),
    Field(2, "image", Text),
    Field(4, "pool", Text),
    Field(8, "readOnly", Flag),
];

const AFFINITY: Message = &[
    Field(1, "nodeAffinity", Object(NODE_AFFINITY)),
    Field(2, "podAffinity", Object(POD_AFFINITY)),
    Field(3, "podAntiAffinity", Object(POD_AFFINITY)),
];

const NODE_AFFINITY: Message = &[
    Field(1, "requiredDuringSchedulingIgnoredDuringExecution", Object(NODE_SELECTOR)),
    Field(2, "preferredDuringSchedulingIgnoredDuringExecution", List(&Object(WEIGHTED_NODE_TERM))),
];

const NODE_SELECTOR: Message = &[Field(1, "nodeSelectorTerms", List(&Object(NODE_TERM)))];

const WEIGHTED_NODE_TERM: Message = &[Field(1, "weight", Number), Field(2, "preference", Object(NODE_TERM))];

const NODE_TERM: Message = &[
    Field(1, "matchExpressions", List(&Object(EXPRESSION))),
    Field(2, "matchFields", List(&Object(EXPRESSION))),
];

const EXPRESSION: Message = &[Field(1, "key", Text), Field(2, "operator", Text), Field(3, "values", TEXTS)];

const SELECTOR: Message =
    &[Field(1, "matchLabels", LABELS), Field(2, "matchExpressions", List(&Object(EXPRESSION)))];

const POD_AFFINITY: Message = &[
    Field(1, "requiredDuringSchedulingIgnoredDuringExecution", List(&Object(POD_TERM))),
    Field(2, "preferredDuringSchedulingIgnoredDuringExecution", List(&Object(WEIGHTED_POD_TERM))),
];

const WEIGHTED_POD_TERM: Message =
    &[Field(1, "weight", Number), Field(2, "podAffinityTerm", Object(POD_TERM))];

const POD_TERM: Message = &[
    Field(1, "labelSelector", Object(SELECTOR)),
    Field(2, "namespaces", TEXTS),
    Field(3, "topologyKey", Text),
    Field(4, "namespaceSelector", Object(SELECTOR)),
];

const SPREAD: Message = &[
    Field(1, "maxSkew", Number),
    Field(2, "topologyKey", Text),
    Field(3, "whenUnsatisfiable", Text),
    Field(4, "labelSelector", Object(SELECTOR)),
    Field(5, "minDomains", Number),
    Field(6, "nodeAffinityPolicy", Text),
    Field(7, "nodeTaintsPolicy", Text),
    Field(8, "matchLabelKeys", TEXTS),
];

const POD_STATUS: Message = &[
    Field(1, "phase", Text),
    Field(2, "conditions", List(&Object(CONDITION))),
    Field(7, "startTime", Time),
    Field(8, "containerStatuses", List(&Object(CONTAINER_STATUS))),
    Field(10, "initContainerStatuses", List(&Object(CONTAINER_STATUS))),
    Field(11, "nominatedNodeName", Text),
    Field(15, "resourceClaimStatuses", List(&Object(CLAIM_STATUS))),
    Field(19, "allocatedResources", RESOURCES),
    Field(20, "resources", Object(REQUIREMENTS)),
];

const CONDITION: Message = &[
    Field(1, "type", Text),
    Field(2, "status", Text),
    Field(5, "reason", Text),
    Field(6, "message", Text),
    Field(7, "observedGeneration", Number),
];

const CONTAINER_STATUS: Message = &[
    Field(1, "name", Text),
    Field(10, "allocatedResources", RESOURCES),
    Field(11, "resources", Object(REQUIREMENTS)),
];

const CLAIM_STATUS: Message = &[Field(1, "name", Text), Field(2, "resourceClaimName", Text)];
