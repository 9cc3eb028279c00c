//! glibc's dynamic loader, worked out from files: which file a module would get for a name, and
//! whether that file has what the module needs. Nothing is loaded.

mod cache;
mod folders;
mod library;
mod load;
mod loader;
mod reader;
mod symbols;

pub use folders::{search_list, split_off_system_folders};
pub use library::{Library, file_name};
pub use load::{Binding, Link, Load, Target};
pub use loader::{Asker, Loader, refuses_executable_stack};
pub use reader::Flaw;
pub(crate) use reader::section_in_file;
pub use symbols::{Import, Symbols};
