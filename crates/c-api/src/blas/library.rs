//! The four functions that we need of cuBLAS or hipBLAS.

use std::ffi::{CStr, CString};
use std::mem;
use std::sync::OnceLock;

use gpushim_abi::Api;
use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::{Opaque, Status, Stream};

use crate::gpu::Library;
use crate::status::{Error, GPUSHIM_ERROR_NO_RUNTIME, GPUSHIM_ERROR_VENDOR, Result, contained};
use gpushim_host::fork;

pub(super) struct Blas {
    name: &'static str,
    pub create: unsafe extern "C-unwind" fn(*mut Opaque) -> Status,
    pub destroy: unsafe extern "C-unwind" fn(Opaque) -> Status,
    pub set_stream: unsafe extern "C-unwind" fn(Opaque, Stream) -> Status,
    pub set_workspace: unsafe extern "C-unwind" fn(Opaque, usize, usize) -> Status,
}

impl Blas {
    /// The one that the program has loaded, or else the newest that is installed.
    pub fn of(api: Api) -> Result<&'static Self> {
        static CUBLAS: OnceLock<Blas> = OnceLock::new();
        static HIPBLAS: OnceLock<Blas> = OnceLock::new();
        let (cell, find): (_, fn() -> _) =
            if api == Api::Hip { (&HIPBLAS, Self::hipblas) } else { (&CUBLAS, Self::cublas) };
        if let Some(known) = cell.get() {
            return Ok(known);
        }
        let found = contained(find)?;
        Ok(fork::postponed(|| cell.get_or_init(|| found)))
    }

    fn cublas() -> Result<Self> {
        let functions = [c"cublasCreate_v2", c"cublasDestroy_v2", c"cublasSetStream_v2"];
        Self::find("cublas", &[13, 12, 11], functions, &[c"cublasSetWorkspace_v2"])
    }

    fn hipblas() -> Result<Self> {
        let functions = [c"hipblasCreate", c"hipblasDestroy", c"hipblasSetStream"];
        // Older releases cannot set a workspace, but their handle is rocBLAS's, which can.
        let setters = [c"hipblasSetWorkspace", c"rocblas_set_workspace"];
        Self::find("hipblas", &[3, 2], functions, &setters)
    }

    fn find(
        name: &'static str,
        majors: &[u32],
        [create, destroy, set_stream]: [&CStr; 3],
        set_workspace: &[&CStr],
    ) -> Result<Self> {
        let open = |major| Library::open(&CString::new(format!("lib{name}.so.{major}")).ok()?).ok();
        let missing = |why| Error::new(GPUSHIM_ERROR_NO_RUNTIME, format!("lib{name} {why}"));
        // CTranslate2 exports forwarders for some of the functions, but not for that one.
        let is_whole =
            |one: &Library| set_workspace.iter().any(|name| one.function(name).is_some());
        let loaded = Library::defining(create).find(is_whole);
        let library = loaded.or_else(|| majors.iter().find_map(open));
        let library = library.ok_or_else(|| missing("is not loaded, and cannot be found"))?;
        let function = |names: &[&CStr]| {
            let address = names.iter().find_map(|name| library.function(name));
            address.ok_or_else(|| missing("lacks a function that gpushim needs"))
        };
        // SAFETY: each field has the type that both vendors declare for its function.
        #[expect(clippy::missing_transmute_annotations)]
        Ok(unsafe {
            Self {
                name,
                create: mem::transmute(function(&[create])?),
                destroy: mem::transmute(function(&[destroy])?),
                set_stream: mem::transmute(function(&[set_stream])?),
                set_workspace: mem::transmute(function(set_workspace)?),
            }
        })
    }

    pub fn check(&self, doing: &str, status: Status) -> Result {
        let why = || format!("{} error {status} while {doing}", self.name);
        if status == SUCCESS { Ok(()) } else { Err(Error::new(GPUSHIM_ERROR_VENDOR, why())) }
    }
}
