//! What we do at the start of every process. With nothing to do, none of it allocates.

use super::loads;
use crate::fixes;
use crate::watch::report;
use gpushim_host::contain;

#[ctor::ctor(unsafe)]
fn construct() {
    contain(|| {
        loads::at_start();
        report::set_up();
        fixes::start_lines::around(fixes::at_start);
    });
}
