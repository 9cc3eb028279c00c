//! `libgpushim_api.so`: the functions of `gpushim.h`, with nothing interposed.

use {gpushim_c_api as _, gpushim_unwinder as _};
