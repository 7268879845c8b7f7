//! Dynamic resource allocation.
//!
//! A driver publishes its devices in [slices](DeviceSlice), which add up to pools. A pod's [claim](DeviceClaim)
//! asks for devices of a [class](DeviceClass), and the scheduler answers by writing an [`Allocation`] to it.

mod allocation;
mod binding;
mod capacity;
mod claim;
mod class;
mod extended;
mod rules;
mod slice;
mod taint;
mod traits;

pub use allocation::{AllocatedConfig, AllocatedDevice, AllocatedDevices, Allocation, ConfigSource};
pub(crate) use binding::BindingProgress;
pub use binding::DeviceReport;
pub use capacity::{CapacityPolicy, CapacityRange, DeviceCapacity};
pub(crate) use claim::EXTENDED_CLAIM_ANNOTATION;
pub use claim::{DeviceClaim, DeviceClaimSpec, DeviceConstraint, DeviceDemand, DeviceNeed, DeviceRequest};
pub use class::{Cel, DeviceClass, DeviceConfig, DeviceSelector};
pub use extended::ExtendedRequests;
pub(crate) use extended::{CLASS_RESOURCE_PREFIX, ContainerRequest};
pub use rules::DeviceRules;
pub use slice::{CounterSet, CounterSetId, Device, DeviceSlice, DeviceTerms, PoolId, Reach};
pub use taint::{DeviceTaint, DeviceTaintRule, DeviceTaintSelector, DeviceToleration};
pub use traits::{Attribute, DeviceTraits, Qualified, Scalar};
