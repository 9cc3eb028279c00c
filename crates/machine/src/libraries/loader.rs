//! The search for one name.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpushim_plan::Version;

use super::library::Library;
use super::reader::Flaw;
use super::{cache, folders};

/// The loader of one process. A clone goes on from the same state, and shares what has been read.
#[derive(Clone)]
pub struct Loader {
    /// The program's RPATH, which serves every module that has no RUNPATH.
    pub program_rpath: Vec<PathBuf>,
    /// `LD_LIBRARY_PATH`, as it was when the process started.
    pub library_path: Vec<PathBuf>,
    /// Where it looks last.
    pub system_folders: Vec<PathBuf>,
    /// From glibc 2.41 on, a stack cannot become executable after the start.
    pub refuses_executable_stack: bool,
    /// The loaded modules' files, under each name that they answer to.
    loaded: BTreeMap<String, PathBuf>,
    disk: Rc<Disk>,
}

struct Disk {
    root: PathBuf,
    cache: OnceCell<Vec<(String, PathBuf)>>,
    hardware_folders: Vec<PathBuf>,
    places: RefCell<BTreeMap<PathBuf, Rc<[PathBuf]>>>,
    libraries: RefCell<BTreeMap<PathBuf, Result<Rc<Library>, Flaw>>>,
}

/// The folders that are one module's own.
#[derive(Clone, Default)]
pub struct Asker {
    before_library_path: Vec<PathBuf>,
    after_library_path: Vec<PathBuf>,
    skips_system_folders: bool,
    /// Whether it also has folders that cannot be told.
    pub(super) is_uncertain: bool,
}

impl Asker {
    /// For a loaded module, whose folders the real loader can list, in its order.
    pub fn with_folders(folders: Vec<PathBuf>) -> Self {
        Self { before_library_path: folders, ..Self::default() }
    }
}

impl Loader {
    /// With nothing loaded and no variable set. The cache and the system's folders are under `root`.
    pub fn new(root: &Path) -> Self {
        Self {
            program_rpath: Vec::new(),
            library_path: Vec::new(),
            system_folders: folders::system_folders().iter().map(|f| under(root, f)).collect(),
            refuses_executable_stack: false,
            loaded: BTreeMap::new(),
            disk: Rc::new(Disk {
                root: root.to_owned(),
                cache: OnceCell::new(),
                hardware_folders: folders::hardware_folders(),
                places: RefCell::default(),
                libraries: RefCell::default(),
            }),
        }
    }

    /// Notes that the module at `path` answers to `name`, unless an older one does.
    pub fn note_loaded(&mut self, name: &str, path: &Path) {
        self.loaded.entry(name.to_owned()).or_insert_with(|| path.to_owned());
    }

    /// The file of the loaded module that answers to `name`.
    pub fn loaded(&self, name: &str) -> Option<&Path> {
        self.loaded.get(name).map(PathBuf::as_path)
    }

    /// Each name that a loaded module answers to, with its file.
    pub fn all_loaded(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.loaded.iter().map(|(name, path)| (name.as_str(), path.as_path()))
    }

    /// Every file that the cache names.
    pub fn cached_files(&self) -> impl Iterator<Item = PathBuf> {
        self.cache().iter().map(|(_, path)| under(&self.disk.root, path))
    }

    /// [`Library::read`], once for each path.
    pub fn read(&self, path: &Path) -> Result<Rc<Library>, Flaw> {
        if let Some(known) = self.disk.libraries.borrow().get(path) {
            return known.clone();
        }
        let library = Library::read(path).map(Rc::new);
        // Most paths lead nowhere, and there is no end to those.
        if !matches!(library, Err(Flaw::Absent)) {
            self.disk.libraries.borrow_mut().insert(path.to_owned(), library.clone());
        }
        library
    }

    /// `chain` is a module, then the one that brought it in, and so on up to the one that was opened.
    pub fn asker<'a>(&self, chain: impl IntoIterator<Item = &'a Library>) -> Asker {
        let chain: Vec<_> = chain.into_iter().collect();
        let runpath = chain.first().and_then(|module| module.runpath.clone());
        let rpaths = chain.iter().flat_map(|module| &module.rpath).chain(&self.program_rpath);
        let searched = if runpath.is_some() { &chain[..1] } else { &chain };
        Asker {
            is_uncertain: searched.iter().any(|module| module.has_unknown_folders),
            before_library_path: rpaths.filter(|_| runpath.is_none()).cloned().collect(),
            after_library_path: runpath.unwrap_or_default(),
            skips_system_folders: chain.first().is_some_and(|module| module.skips_system_folders),
        }
    }

    /// The file at which the search for the bare `name` ends, whatever is loaded. It may be no
    /// library at all: the loader passes over only one for another processor.
    pub fn find(&self, name: &str, asker: &Asker) -> Option<PathBuf> {
        self.find_all(name, asker).next()
    }

    /// That file, and then each that the search would have come to without those before it.
    pub fn find_all<'a>(
        &'a self,
        name: &'a str,
        asker: &'a Asker,
    ) -> impl Iterator<Item = PathBuf> {
        let inside = move |folder: &PathBuf| -> Vec<PathBuf> {
            self.places_in(folder).iter().map(|place| place.join(name)).collect()
        };
        let own = [&asker.before_library_path, &self.library_path, &asker.after_library_path];
        let is_allowed = |path: &PathBuf| {
            !asker.skips_system_folders || !self.system_folders.iter().any(|f| path.starts_with(f))
        };
        let cached = std::iter::once_with(|| self.cached(name)).flatten();
        let last = cached.chain(self.system_folders.iter().flat_map(inside)).filter(is_allowed);
        let candidates = own.into_iter().flatten().flat_map(inside).chain(last);
        candidates.filter(|path| !matches!(self.read(path), Err(Flaw::Absent | Flaw::OtherMachine)))
    }

    /// `folder` after its variants for this processor, as far as they exist.
    fn places_in(&self, folder: &Path) -> Rc<[PathBuf]> {
        let mut known = self.disk.places.borrow_mut();
        let places = known.entry(folder.to_owned()).or_insert_with(|| {
            let variants = self.disk.hardware_folders.iter().map(|variant| folder.join(variant));
            variants.chain([folder.to_owned()]).filter(|place| place.join(".").is_dir()).collect()
        });
        Rc::clone(places)
    }

    fn cached(&self, name: &str) -> Vec<PathBuf> {
        let rank = |path: &Path| {
            let (variants, folder) = (&self.disk.hardware_folders, path.parent()?);
            match folder.parent().is_some_and(|above| above.ends_with("glibc-hwcaps")) {
                true => variants.iter().position(|variant| folder.ends_with(variant)),
                false => Some(variants.len()),
            }
        };
        let named = self.cache().iter().filter(|(own, _)| own == name);
        let mut ranked: Vec<_> = named.filter_map(|(_, path)| Some((rank(path)?, path))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, path)| under(&self.disk.root, path)).collect()
    }

    fn cache(&self) -> &[(String, PathBuf)] {
        self.disk.cache.get_or_init(|| cache::entries(&self.disk.root.join("etc/ld.so.cache")))
    }
}

/// Whether that release of glibc does, given `GLIBC_TUNABLES`, in a program that has none itself.
pub fn refuses_executable_stack(glibc: &str, tunables: &str) -> bool {
    Version::leading(glibc) >= Some(Version::new(2, 41))
        && !tunables.split(':').any(|tunable| tunable == "glibc.rtld.execstack=2")
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
