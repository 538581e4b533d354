//! Takes the place of `remote` in a build without the `cloud` feature.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::address::Address;
use super::open::Side;
use super::{Store, StoreAccess};

pub(super) enum Remote {}

impl Remote {
    pub fn open(_address: &Address, _access: &StoreAccess) -> Result<Self> {
        Err(Error::usage("this build of zarr-convert opens no URLs; build it with the cargo feature `cloud`"))
    }

    pub fn store(&self, _side: Side) -> Arc<dyn Store> {
        match *self {}
    }
}
