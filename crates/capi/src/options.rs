//! Options by name.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use chaski::Adapters;
use chaski::options::Options;
use serde_json::{Number, Value};

use crate::adapter::{ChaskiScaledAdapter, adapter_set};
use crate::args::{create, given, string};
use crate::status::{ChaskiStatus, Result, free, guard, invalid};

/// Named values, which docs/options.md lists. A call refuses a name that it does not know.
#[derive(Default)]
pub struct ChaskiOptions {
    named: Options,
    adapters: Option<Adapters>,
}

/// What `reader` makes of the options, for a call that takes adapters.
pub fn read_adapted<T>(
    options: Option<&ChaskiOptions>,
    reader: impl FnOnce(&mut Options) -> chaski::Result<T>,
) -> Result<(T, Option<Adapters>)> {
    let mut named = options.map(|options| options.named.clone()).unwrap_or_default();
    let read = reader(&mut named)?;
    named.finish()?;
    Ok((read, options.and_then(|options| options.adapters.clone())))
}

/// The same, for one that takes none.
pub fn read<T>(
    options: Option<&ChaskiOptions>,
    reader: impl FnOnce(&mut Options) -> chaski::Result<T>,
) -> Result<T> {
    match read_adapted(options, reader)? {
        (read, None) => Ok(read),
        _ => Err(invalid("the options hold adapters, which this call does not take")),
    }
}

unsafe fn set(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    value: impl FnOnce() -> Result<Value>,
) -> ChaskiStatus {
    guard(|| {
        given(options, "options")?.named.set(string(name, "name")?, value()?);
        Ok(())
    })
}

/// Makes options from a JSON object, or from NULL for none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_new(
    json: *const c_char,
    options: Option<&mut MaybeUninit<*mut ChaskiOptions>>,
) -> ChaskiStatus {
    create(options, "options", || match json.is_null() {
        true => Ok(ChaskiOptions::default()),
        false => Ok(ChaskiOptions { named: Options::from_json(string(json, "json")?)?, adapters: None }),
    })
}

/// Sets a whole number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_int(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    value: i64,
) -> ChaskiStatus {
    set(options, name, || Ok(value.into()))
}

/// Sets a whole number that may need all 64 bits, such as a seed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_uint(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    value: u64,
) -> ChaskiStatus {
    set(options, name, || Ok(value.into()))
}

/// Sets a finite number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_float(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    value: f64,
) -> ChaskiStatus {
    let refusal = || invalid(format_args!("an option must be a finite number, not {value}"));
    set(options, name, || Number::from_f64(value).map(Value::Number).ok_or_else(refusal))
}

/// Turns something on or off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_bool(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    value: bool,
) -> ChaskiStatus {
    set(options, name, || Ok(value.into()))
}

/// Sets a text, which needs no escaping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_string(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    value: *const c_char,
) -> ChaskiStatus {
    set(options, name, || Ok(string(value, "value")?.into()))
}

/// Sets a list or an object, such as a schema. "null" brings the default back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_json(
    options: Option<&mut ChaskiOptions>,
    name: *const c_char,
    json: *const c_char,
) -> ChaskiStatus {
    set(options, name, || {
        let json = string(json, "json")?.trim_start_matches('\u{feff}');
        serde_json::from_str(json).map_err(|error| invalid(format_args!("the value is not JSON: {error}")))
    })
}

/// Sets the adapters of an engine, or of a request in place of its engine's. A count of 0 is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_options_set_adapters(
    options: Option<&mut ChaskiOptions>,
    adapters: *const ChaskiScaledAdapter,
    count: usize,
) -> ChaskiStatus {
    guard(|| {
        given(options, "options")?.adapters = Some(adapter_set(adapters, count)?);
        Ok(())
    })
}

/// Frees options.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_options_free(options: Option<Box<ChaskiOptions>>) {
    free(options);
}
