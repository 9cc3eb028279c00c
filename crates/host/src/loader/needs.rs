//! Which modules need which, as their `DT_NEEDED` tags say.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::modules::Listed;

/// All the modules, each named by its place in the load order.
#[derive(Clone, Copy)]
pub(super) struct Needs<'m, 'a>(pub &'m [Listed<'a>]);

/// Some modules and all that they need, in the order in which the loader searches them.
pub(super) struct Closure {
    pub modules: Vec<usize>,
    /// False if a name matched no module, as one with `$ORIGIN` in it does not.
    pub is_complete: bool,
}

impl Closure {
    /// One past the latest module.
    pub fn end(&self) -> usize {
        self.modules.iter().max().map_or(0, |last| last + 1)
    }
}

impl Needs<'_, '_> {
    pub fn holding(self, address: usize) -> Option<usize> {
        self.0.iter().position(|module| module.holds(address))
    }

    /// The program, then the preloads, then all that any of them needs. These are global, are
    /// searched in that order, and are never unloaded.
    pub fn start_up_count(self) -> usize {
        static KNOWN: AtomicUsize = AtomicUsize::new(0);

        let mut count = KNOWN.load(Relaxed);
        if count == 0 {
            count = 1;
            while let end = self.closure((0..count).collect(), 0).end()
                && end > count
            {
                count = end;
            }
            KNOWN.store(count, Relaxed);
        }
        count
    }

    /// The local scope of a `dlopen` of `root` that has just happened. A module that came with it
    /// outranks an older one whose file has the same name, or the loader would not have brought it.
    pub fn of_new_root(self, root: usize) -> Closure {
        self.closure(vec![root], root + 1)
    }

    /// The local scope of the `dlopen` that brought `module` in, at whatever time.
    pub fn local_scope(self, module: usize) -> Vec<usize> {
        let mut root = module;
        while let Some(user) = self.first_user(root) {
            root = user;
        }
        self.closure(vec![root], 0).modules
    }

    /// The scopes that `module` has joined since: those of later libraries that need it.
    pub fn later_scopes(self, module: usize) -> impl Iterator<Item = Vec<usize>> {
        let mut users = if module < self.start_up_count() { Vec::new() } else { vec![module] };
        for index in 0.. {
            let Some(&used) = users.get(index) else { break };
            let new: Vec<_> = self.users(used).filter(|user| !users.contains(user)).collect();
            users.extend(new);
        }
        users.sort_unstable();
        users.into_iter().map(move |root| self.closure(vec![root], 0).modules)
    }

    fn first_user(self, module: usize) -> Option<usize> {
        self.users_among(0..module, module).next()
    }

    fn users(self, module: usize) -> impl Iterator<Item = usize> {
        self.users_among(0..self.0.len(), module)
    }

    fn users_among(self, range: Range<usize>, module: usize) -> impl Iterator<Item = usize> {
        let used = self.0[module].read();
        let means_it = move |name| used.answers_to(name) && self.named(name, 0) == Some(module);
        range.filter(move |&user| self.0[user].read().dynamic.needed().any(means_it))
    }

    /// Breadth first. Each name is looked for once, from module `start` on and then before it.
    fn closure(self, mut modules: Vec<usize>, start: usize) -> Closure {
        let (mut names, mut is_complete) = (Vec::new(), true);
        for index in 0.. {
            let Some(&member) = modules.get(index) else { break };
            for name in self.0[member].read().dynamic.needed() {
                if names.contains(&name) {
                    continue;
                }
                names.push(name);
                match self.named(name, start) {
                    Some(needed) if modules.contains(&needed) => {}
                    Some(needed) => modules.push(needed),
                    None => is_complete = false,
                }
            }
        }
        Closure { modules, is_complete }
    }

    fn named(self, name: &CStr, start: usize) -> Option<usize> {
        let module = |at: usize| self.0[at].read();
        let has_soname = |&at: &usize| module(at).dynamic.soname() == Some(name);
        let found =
            (start..self.0.len()).chain(0..start).find(|&at| module(at).answers_to(name))?;
        // A file's name counts only if no older module has that soname, which the loader would take.
        let may_be_outranked = start > 0 && found >= start && !has_soname(&found);
        may_be_outranked.then(|| (0..start).find(has_soname)).flatten().or(Some(found))
    }
}
