//! `libgpushim_api.so` on locks that a race detector can see: see docs/architecture.md.

use gpushim_c_api as _;
