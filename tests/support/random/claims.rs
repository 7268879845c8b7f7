//! Volumes and devices, and pods that claim them.

use serde_json::{Value, json};

use super::{Random, ZONES, clean};
use crate::support::objects::{
    HOST, Merge, ZONE, device_class, local_volume, node_selector, object, storage_class, volume_claim,
};

const DISK_DRIVER: &str = "disk.example.com";
const CLASSES: [&str; 8] = ["local", "local", "zonal", "measured", "measured", "ebs", "immediate", "missing"];
const SELECTORS: [&str; 7] = [
    "device.attributes['gpu.example.com'].model == 'a100'",
    "device.attributes['gpu.example.com'].numa > 0",
    "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0",
    "device.attributes['gpu.example.com'].firmware.isGreaterThan(semver('1.9.0'))",
    "cel.bind(gpu, device.attributes['gpu.example.com'], has(gpu.fast) && gpu.fast)",
    "device.attributes['gpu.example.com'].model in ['t4', 'l4'] || device.driver.startsWith('nic')",
    "!has(device.attributes['other.example.com'].model)",
];

impl Random {
    pub fn storage_classes() -> Vec<Value> {
        let topologies =
            json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "b"]}]}]});
        vec![
            storage_class("local", "kubernetes.io/no-provisioner"),
            storage_class("zonal", "plain.example.com").with(topologies),
            storage_class("measured", DISK_DRIVER),
            storage_class("ebs", "kubernetes.io/aws-ebs"),
            storage_class("immediate", DISK_DRIVER).with(json!({"volumeBindingMode": "Immediate"})),
            object("storage.k8s.io/v1", "CSIDriver", DISK_DRIVER)
                .with(json!({"spec": {"storageCapacity": true}})),
        ]
    }

    fn volume(&mut self) -> Value {
        let mut volume = local_volume(&self.name("pv"), &self.any_node());
        volume["spec"] = volume["spec"].take().with(json!({
            "capacity": {"storage": self.pick(&["1Gi", "5Gi", "20Gi"])}, "storageClassName": self.pick(&["local", "local", "local", "zonal"]),
            "accessModes": self.pick(&[json!(["ReadWriteOnce"]), json!(["ReadWriteOnce", "ReadWriteMany"])]), "volumeMode": self.maybe(10, |_| "Block"),
        }));
        if self.chance(50) {
            let reach = self.maybe(70, |r| json!({"required": node_selector(ZONE, r.pick(&ZONES))}));
            volume["spec"]["nodeAffinity"] = reach;
            volume = volume.with(json!({"spec": {"local": null, "csi": {"driver": DISK_DRIVER, "volumeHandle": self.name("handle")}}}));
        }
        let zone_key = self.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
        let labels = json!({"speed": self.pick(&["fast", "slow"]), zone_key: self.maybe(25, |r| r.pick(&["a", "b", "a__c"]))});
        clean(volume.with(json!({"metadata": {"labels": labels}})))
    }

    /// Something that offers storage or limits it.
    pub fn storage_supply(&mut self) -> Vec<Value> {
        let node = self.any_node();
        let supply = match self.rng.u32(..10) {
            0..2 => {
                let driver = |r: &mut Self, name| json!({"name": name, "nodeID": "id", "allocatable": r.maybe(85, |r| json!({"count": r.rng.u32(0..3)}))});
                let drivers = [driver(self, DISK_DRIVER), driver(self, "ebs.csi.aws.com")];
                object("storage.k8s.io/v1", "CSINode", &node).with(json!({"spec": {"drivers": drivers}}))
            }
            2..4 => object("storage.k8s.io/v1", "CSIStorageCapacity", &self.name("capacity")).with(json!({
                "storageClassName": "measured", "capacity": self.pick(&["2Gi", "50Gi"]), "maximumVolumeSize": self.maybe(30, |_| "3Gi"),
                "nodeTopology": self.maybe(90, |r| if r.chance(50) { json!({"matchLabels": {HOST: node}}) } else { json!({"matchLabels": {ZONE: r.pick(&ZONES)}}) }),
            })),
            4 => {
                let volume = self.volume();
                let spec = json!({"attacher": DISK_DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume["metadata"]["name"]}});
                return vec![volume, object("storage.k8s.io/v1", "VolumeAttachment", &self.name("attachment")).with(json!({"spec": spec}))];
            }
            _ => self.volume(),
        };
        vec![clean(supply)]
    }

    /// A claim, last, after the volume that it is bound to or that names it.
    fn volume_claim(&mut self) -> Vec<Value> {
        let name = self.name("claim");
        let claim = volume_claim(&name, self.pick(&CLASSES)).with(json!({"spec": {
            "resources": {"requests": {"storage": self.pick(&["1Gi", "2Gi", "4Gi", "10Gi"])}},
            "accessModes": [self.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])],
            "selector": self.maybe(15, |_| json!({"matchLabels": {"speed": "fast"}})), "volumeMode": self.maybe(5, |_| "Block"),
        }}));
        let volume =
            self.volume().with(json!({"spec": {"claimRef": {"namespace": "default", "name": name}}}));
        let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": volume["metadata"]["name"]}});
        let objects = match self.rng.u32(..40) {
            0 => vec![claim.with(bound)],
            1..16 => vec![volume, claim.with(bound)],
            16..20 => vec![volume, claim],
            20..23 => vec![claim.with(
                json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": self.any_node()}}}),
            )],
            _ => vec![claim],
        };
        objects.into_iter().map(clean).collect()
    }

    /// What a pod needs, and last the pod. It may share one of `claims`.
    pub fn pod_with_volumes(&mut self, claims: &[String]) -> Vec<Value> {
        let (mut objects, mut volumes) = (Vec::new(), Vec::new());
        for at in 0..self.rng.usize(1..=2) {
            let source = match self.rng.u32(..50) {
                0 => json!({"persistentVolumeClaim": {"claimName": "absent"}}),
                1 => {
                    json!({"ephemeral": {"volumeClaimTemplate": {"spec": volume_claim("", "local")["spec"]}}})
                }
                2..7 => {
                    json!({"awsElasticBlockStore": {"volumeID": self.pick(&["vol-1", "vol-2", "vol-3"])}})
                }
                7..11 => {
                    json!({"iscsi": {"targetPortal": "10.0.0.1:3260", "iqn": "iqn.2020-01.com.example:disk", "lun": 0, "readOnly": self.chance(50)}})
                }
                11..20 if at == 0 && !claims.is_empty() => {
                    json!({"persistentVolumeClaim": {"claimName": self.pick(claims)}})
                }
                _ => {
                    objects.extend(self.volume_claim());
                    json!({"persistentVolumeClaim": {"claimName": objects.last().unwrap()["metadata"]["name"]}})
                }
            };
            volumes.push(source.with(json!({"name": format!("v{at}")})));
        }
        objects.push(
            self.plain_pod()
                .with(json!({"metadata": {"namespace": "default"}, "spec": {"volumes": volumes}})),
        );
        objects
    }

    pub fn device_classes() -> Vec<Value> {
        vec![
            device_class("gpu", "device.driver == 'gpu.example.com'"),
            device_class(
                "big",
                "device.driver == 'gpu.example.com' && device.attributes[device.driver].model == 'a100'",
            ),
        ]
    }

    /// A slice, and perhaps a claim that holds its first device.
    pub fn device_supply(&mut self) -> Vec<Value> {
        let (pool, node) = (self.name("pool"), self.any_node());
        let device = |r: &mut Self, at| {
            let attributes = json!({
                "model": {"string": r.pick(&["a100", "t4"])}, "numa": {"int": r.rng.u32(..2)},
                "gpu.example.com/firmware": {"version": r.pick(&["1.2.0", "1.10.0"])}, "fast": r.maybe(50, |r| json!({"bool": r.chance(70)})),
            });
            json!({"name": format!("d{at}"), "attributes": attributes, "capacity": {"memory": {"value": r.pick(&["16Gi", "80Gi"])}}})
        };
        let devices: Vec<_> = (0..self.rng.usize(1..=4)).map(|at| device(self, at)).collect();
        let reach = match self.rng.u32(..25) {
            0 => json!({"allNodes": true}),
            1..3 => json!({"nodeSelector": node_selector(ZONE, self.pick(&ZONES))}),
            _ => json!({"nodeName": node}),
        };
        let spec = reach.with(json!({"driver": "gpu.example.com", "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}, "devices": devices}));
        let mut objects =
            vec![clean(object("resource.k8s.io/v1", "ResourceSlice", &pool).with(json!({"spec": spec})))];
        if self.chance(50) {
            let results =
                json!([{"request": "gpu", "driver": "gpu.example.com", "pool": pool, "device": "d0"}]);
            let allocation =
                json!({"devices": {"results": results}, "nodeSelector": node_selector(HOST, &node)});
            let status = json!({"allocation": allocation, "reservedFor": [{"resource": "pods", "name": "holder", "uid": "holder"}]});
            objects.push(crate::support::objects::device_claim(&pool).with(json!({"status": status})));
        }
        objects
    }

    /// Upstream matches a later alternative that wants all devices by the selectors of the one before it.
    fn device_need(&mut self, is_first: bool) -> Value {
        let wants_all = is_first && self.chance(15);
        json!({
            "deviceClassName": if self.chance(2) { "missing" } else { self.pick(&["gpu", "gpu", "big"]) },
            "allocationMode": if wants_all { "All" } else { "ExactCount" },
            "count": (!wants_all).then(|| self.pick(&[1, 1, 1, 2, 3])),
            "selectors": self.maybe(50, |r| r.several(2, |r| json!({"cel": {"expression": r.pick(&SELECTORS)}}))),
        })
    }

    /// A pod's claims, and last the pod. It may share one of `claims`.
    pub fn pod_with_devices(&mut self, claims: &[String]) -> Vec<Value> {
        let mut objects = self.several(2, |r| {
            let request = |r: &mut Self, at| match r.chance(25) {
                true => json!({"name": format!("r{at}"), "firstAvailable": (["a", "b"].map(|name| r.device_need(name == "a").with(json!({"name": name}))))}),
                false => json!({"name": format!("r{at}"), "exactly": r.device_need(true).with(json!({"adminAccess": r.maybe(8, |_| true)}))}),
            };
            let requests: Vec<_> = (0..r.pick(&[1, 1, 2])).map(|at| request(r, at)).collect();
            let constraint = |r: &mut Self| json!([{"matchAttribute": r.pick(&["gpu.example.com/numa", "gpu.example.com/fast"]), "requests": r.maybe(30, |_| json!(["r0"]))}]);
            // Whether All with a constraint is an error or no fit depends on upstream's order of pools, which is chance.
            let odds = if json!(requests).to_string().contains("All") { 0 } else { 40 };
            let devices = json!({"requests": requests, "constraints": r.maybe(odds, constraint)});
            clean(object("resource.k8s.io/v1", "ResourceClaim", &r.name("claim")).with(json!({"spec": {"devices": devices}})))
        });
        let mut names: Vec<_> = objects.iter().map(|claim| claim["metadata"]["name"].clone()).collect();
        if !claims.is_empty() && self.chance(15) {
            names[0] = self.pick(claims).into();
        }
        let entries: Vec<_> = names
            .iter()
            .enumerate()
            .map(|(at, name)| json!({"name": format!("c{at}"), "resourceClaimName": name}))
            .collect();
        objects.push(
            self.plain_pod()
                .with(json!({"metadata": {"namespace": "default"}, "spec": {"resourceClaims": entries}})),
        );
        objects
    }
}
