//! The extension module `gpualert._core`. `python/gpualert/_core.pyi` types it.

use pyo3::prelude::*;

mod diagnose;
mod run;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    diagnose::register(module)?;
    run::register(module)
}
