//! Two packages that wrote the same file. No installer warns of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fmt, fs, ptr};

use super::installed::Wheels;
use super::package::Package;

/// Two packages that list one library with different sizes.
pub struct Clash<'a> {
    /// In the order of their names.
    pub packages: [&'a Package; 2],
    /// The first such library.
    pub file: PathBuf,
    /// The one whose size it has now.
    pub winner: Option<&'a Package>,
}

/// One for each pair of packages.
pub fn clashes(wheels: &Wheels) -> Vec<Clash<'_>> {
    let (mut claims, mut clashes) = (BTreeMap::new(), BTreeMap::new());
    for package in wheels.packages() {
        for (path, size) in package.record().iter().flat_map(|record| &record.libraries) {
            let Some(size) = *size else { continue };
            let (first, first_size) =
                *claims.entry((path, package.site())).or_insert((package, size));
            if first_size != size {
                clashes.entry((&first.name, &package.name)).or_insert_with(|| {
                    let file = package.site().join(path);
                    let now = fs::metadata(&file).ok().map(|about| about.len());
                    let sizes = [(first, first_size), (package, size)];
                    let winner = sizes.into_iter().find(|&(_, size)| Some(size) == now);
                    Clash { packages: [first, package], file, winner: winner.map(|(own, _)| own) }
                });
            }
        }
    }
    clashes.into_values().collect()
}

impl Clash<'_> {
    /// Whether `package` is one of the two.
    pub fn involves(&self, package: &Package) -> bool {
        self.packages.iter().any(|own| ptr::eq(*own, package))
    }
}

impl fmt::Display for Clash<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.packages.map(Package::title);
        write!(
            f,
            "{first} and {second} overwrote each other's files, and {} ",
            self.file.display()
        )?;
        match self.winner {
            Some(winner) => write!(f, "is now the one from {}", winner.name),
            None => f.write_str("is now from neither"),
        }
    }
}
