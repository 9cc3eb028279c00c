//! The files that answer to `libcuda.so.1`.

use std::path::Path;

use gpushim_plan::triage::{DriverLibrary, Host, Libcuda, LibcudaKind};
use gpushim_plan::{Version, version_in_name};

use crate::libraries::{Asker, Library, Loader, file_name};

const SONAME: &str = "libcuda.so.1";
/// NVIDIA's has 66 kB.
const LARGEST_STUB: u64 = 1 << 20;

/// What a search for `name`, which is the soname or `libcuda.so`, would get.
pub fn libcuda(name: &str, loader: &Loader, asker: &Asker, host: &Host) -> Libcuda {
    let first = loader.loaded(name).map(Path::to_owned).or_else(|| loader.find(name, asker));
    let first = first.map(|path| classify(&path));
    let is_own = |library: &DriverLibrary| match (&library.kind, &host.nvidia_module) {
        (LibcudaKind::Driver(release), Some(module)) => release == module,
        (LibcudaKind::Driver(_), None) => true,
        // It has no release to compare, which is good enough only against a stub.
        (LibcudaKind::Other, _) => {
            first.as_ref().is_some_and(|first| first.kind == LibcudaKind::Stub)
        }
        (LibcudaKind::Stub | LibcudaKind::Compatibility(_), _) => false,
    };
    let mut all = loader
        .find_all(SONAME, asker)
        .filter(|path| loader.read(path).is_ok())
        .map(|path| classify(&path));
    let own = first.as_ref().filter(|first| !is_own(first)).and_then(|_| all.find(is_own));
    Libcuda { own: own.map(|own| own.path), first }
}

/// NVIDIA's packages link the soname to a file that has the release in its name.
pub fn classify(path: &Path) -> DriverLibrary {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    // Jetson's ends in `.so.1.1`.
    let is_release =
        |text: &&str| Version::leading(text).is_some_and(|release| release.major >= 100);
    let is_compatibility =
        || real.ancestors().skip(1).take(2).any(|folder| file_name(folder).contains("compat"));
    let kind = match version_in_name(file_name(&real)).filter(is_release).map(str::to_owned) {
        Some(release) if is_compatibility() => LibcudaKind::Compatibility(release),
        Some(release) => LibcudaKind::Driver(release),
        None if is_stub(&real) => LibcudaKind::Stub,
        None => LibcudaKind::Other,
    };
    DriverLibrary { path: path.to_owned(), kind }
}

/// It is small and links nothing, not even libc, so it has no way to reach a GPU.
fn is_stub(file: &Path) -> bool {
    let is_inert = |library: Library| {
        let symbols = library.symbols().ok().filter(|_| library.needed.is_empty());
        symbols.is_some_and(|own| {
            own.defines("cuInit") && own.imports().is_ok_and(|all| all.is_empty())
        })
    };
    file.metadata().is_ok_and(|about| about.len() <= LARGEST_STUB)
        && Library::read(file).is_ok_and(is_inert)
}
