//! This process's loader and its wheels.

use std::path::Path;

use gpushim_machine::libraries::Loader;
use gpushim_machine::wheels::Wheels;

use super::sites;
use crate::search::model;
use gpushim_host::python::Python;

pub struct Process {
    pub loader: Loader,
    python: &'static Python,
}

impl Process {
    /// `None` unless it runs Python.
    pub fn now() -> Option<Self> {
        Some(Self { python: Python::find()?, loader: model::exact()? })
    }

    /// The wheels that the module at `user` could be meant to use.
    pub fn wheels(&self, user: &Path) -> Wheels {
        let files: Vec<_> = [user.to_owned()].into_iter().chain(model::loaded_files()).collect();
        Wheels::new(sites::of(self.python, &files))
    }
}
