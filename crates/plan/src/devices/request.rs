//! What the device settings still ask of this process, given what its ancestors have done.
//!
//! Applying a setting twice would swap `1,0` back, or overrule the mask that a launcher gave its
//! worker. So whoever applies them leaves a note in the environment: `devices;order;hip`.

use super::{APPLIED, Architecture, CUDA_MASK, Detail, Edit, Variables};
use crate::Version;
use crate::settings::{DeviceOrder, Devices, Mode, Selector, Settings};

pub(super) struct Request<'a> {
    pub devices: &'a Devices,
    pub order: DeviceOrder,
}

impl<'a> Request<'a> {
    /// The settings that differ from those in the note, if there are any.
    pub fn pending(settings: &'a Settings, variables: &Variables) -> Option<Self> {
        let mut request = Self { devices: &settings.devices, order: settings.device_order };
        if noted(variables, 0) == Some(&settings.devices.to_string()) {
            request.devices = &Devices::All;
        }
        if noted(variables, 1) == Some(settings.device_order.word()) {
            request.order = DeviceOrder::Vendor;
        }
        let asks = request.narrows() || request.order != DeviceOrder::Vendor;
        (asks && settings.mode != Mode::Off).then_some(request)
    }

    /// Whether it says which GPUs, and not only in what order.
    pub fn narrows(&self) -> bool {
        *self.devices != Devices::All
    }

    /// Whether it goes by the memory or the architecture of an NVIDIA GPU.
    pub fn needs_specs(&self) -> bool {
        let is_sm = |s: &Selector| matches!(s, Selector::Architecture(Architecture::Sm(_)));
        matches!(self.order, DeviceOrder::Memory | DeviceOrder::Arch)
            || self.devices.selectors().iter().any(is_sm)
    }

    /// Whether it goes by anything that tells one NVIDIA GPU from another, but their numbers.
    pub fn needs_identities(&self) -> bool {
        let is_name = |s: &Selector| matches!(s, Selector::Pci(_) | Selector::Uuid(_));
        self.order != DeviceOrder::Vendor || self.devices.selectors().iter().any(is_name)
    }

    pub fn detail(&self, variables: &Variables) -> Detail {
        let has_names = |mask: &str| mask.contains(char::is_alphabetic);
        if self.needs_specs() {
            Detail::Specs
        } else if self.needs_identities() || variables.get(CUDA_MASK).is_some_and(has_names) {
            Detail::Identities
        } else {
            Detail::Count
        }
    }
}

pub(super) fn note(settings: &Settings, hip: Version) -> Edit {
    Edit::set(APPLIED, format!("{};{};{hip}", settings.devices, settings.device_order.word()))
}

/// The release of HIP for which the device settings were turned into a mask, if they were.
pub fn assumed_hip(variables: &Variables) -> Option<Version> {
    Version::leading(noted(variables, 2)?)
}

fn noted(variables: &Variables, field: usize) -> Option<&str> {
    variables.get(APPLIED)?.split(';').nth(field)
}
