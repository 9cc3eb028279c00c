//! Commands for whatever installs packages in this environment.

use std::path::Path;
use std::{env, slice};

use gpushim_machine::plain_file::text_start;
use gpushim_machine::wheels::Package;
use gpushim_plan::join;

use super::environment::Environment;
use crate::doctor::shell;

/// The flags for the same release once more, with no change to any other package.
pub const AGAIN: &str = "--force-reinstall --no-deps";

/// pip, or uv's imitation of it.
pub struct Pip {
    install: String,
    uninstall: String,
}

impl Pip {
    /// The one to change `package` with, or to add what it needs. `None` where that would go behind
    /// the back of conda or of the system's package manager.
    pub fn for_package(environment: &Environment, package: &Package) -> Option<Self> {
        let (python, installer) = (environment.python, package.installer());
        if python.is_the_systems || installer == "conda" {
            return None;
        }
        let executable = shell::word(&python.executable);
        let has_pip = environment.wheels.package("pip").is_some();
        let settings = text_start(&python.prefix.join("pyvenv.cfg"), 4096);
        if installer == "uv" || !has_pip && settings.lines().any(|line| line.starts_with("uv =")) {
            let command = |verb| format!("uv pip {verb} --python {executable}");
            return Some(Self { install: command("install"), uninstall: command("uninstall") });
        }
        let first = if has_pip { String::new() } else { format!("{executable} -m ensurepip && ") };
        let command = |verb| format!("{first}{executable} -m pip {verb}");
        Some(Self { install: command("install"), uninstall: command("uninstall --yes") })
    }

    /// `flags` are ours. `requirements` may come from anyone's files.
    ///
    /// Never `--upgrade`, with which uv would upgrade their dependencies too.
    pub fn install(&self, flags: &str, requirements: &[String]) -> String {
        let space = if flags.is_empty() { "" } else { " " };
        format!("{}{space}{flags} {}", self.install, words(requirements))
    }

    /// Removes `old` only once it is known that what is to replace it can be had.
    pub fn replace(&self, old: &Package, flags: &str, requirements: &[String]) -> String {
        let trial = self.install(format!("--dry-run --quiet {flags}").trim_end(), requirements);
        let (name, install) =
            (words(slice::from_ref(&old.name)), self.install(flags, requirements));
        format!("{trial} && {} {name} && {install}", self.uninstall)
    }

    pub fn reinstall(&self, packages: &[&Package]) -> String {
        self.install(AGAIN, &packages.iter().map(|one| pin(one)).collect::<Vec<_>>())
    }
}

/// The command that adds `specs`, if conda installed `package`. Its solver sees to the others.
pub fn conda_install(
    environment: &Environment,
    package: &Package,
    specs: &[String],
) -> Option<String> {
    let on_path = ["conda", "mamba", "micromamba"].into_iter().find(|name| is_on_path(name));
    let named = || ["CONDA_EXE", "MAMBA_EXE"].into_iter().find_map(|name| env::var(name).ok());
    let program = on_path.map(str::to_owned).or_else(named).unwrap_or_else(|| "conda".to_owned());
    let (program, prefix) = (shell::word(&program), shell::path(&environment.python.prefix));
    (package.installer() == "conda").then(|| {
        format!("{program} install --yes --prefix {prefix} --channel conda-forge {}", words(specs))
    })
}

pub fn pin(package: &Package) -> String {
    format!("{}=={}", package.name, package.version)
}

pub fn is_on_path(program: &str) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).any(|folder| Path::is_file(&folder.join(program)))
}

fn words(texts: &[String]) -> String {
    // A folder's name makes a package's, and one that starts with a dash must not become an option.
    let end_of_options = if texts.iter().any(|text| text.starts_with('-')) { "-- " } else { "" };
    end_of_options.to_owned() + &join(texts.iter().map(|text| shell::word(text)), " ")
}
