//! Python's values as verbcore's.

use std::convert::Infallible;
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyString};
use verbcore::{Identity, Options, Via};

use crate::error::Failure;

fn refuse(name: &str, value: impl std::fmt::Debug, expected: &str) -> PyErr {
    Failure::Argument(format!("{name} is {value:?}, but must be {expected}")).into()
}

/// The one of `all` that has this name, in any letter case.
pub fn choose<T: Copy + ToString>(name: &str, text: &str, all: &[T]) -> PyResult<T> {
    all.iter().copied().find(|it| it.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(T::to_string).collect();
        refuse(name, text, &format!("one of {}", names.join(", ")))
    })
}

/// `None` and infinity wait for as long as the peer lives.
pub fn to_duration(seconds: Option<f64>) -> PyResult<Duration> {
    match seconds.unwrap_or(f64::INFINITY) {
        seconds if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        wrong => Err(refuse("the timeout", wrong, "0 or more seconds, or None")),
    }
}

pub fn to_seconds(duration: Duration) -> Option<f64> {
    (duration != Duration::MAX).then_some(duration.as_secs_f64())
}

/// The variables, and on top of them those keywords that are not `None`.
pub fn options(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Options> {
    let mut options = Options::from_env().map_err(Failure::from)?;
    for (name, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let name = name.extract::<&str>()?;
        let seconds = || {
            let seconds = value.extract()?;
            let duration = Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
            duration.ok_or_else(|| refuse(name, seconds, "a finite number of seconds above 0"))
        };
        match name {
            "device" => options.device = value.extract::<&str>()?.trim().parse().map_err(Failure::from)?,
            "key" => options.key = text_or_bytes(&value)?,
            "peer_timeout" => options.peer_timeout = seconds()?,
            "timeout" => options.set_timeout(seconds()?),
            "via" if choose(name, value.extract()?, &["tcp", "cm"])? == "cm" => options.via = Via::Cm,
            "via" => options.via = Via::Tcp,
            _ => {
                let known = "device, key, peer_timeout, timeout and via";
                return Err(PyTypeError::new_err(format!("there is no option {name:?}; the options are {known}")));
            }
        }
    }
    Ok(options)
}

fn text_or_bytes(value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    if value.is_instance_of::<PyString>() {
        return Ok(value.extract::<&str>()?.into());
    }
    Ok(value.extract::<PyBackedBytes>()?.to_vec())
}

/// `HOST:PORT`, from that text, from a pair as `socket` has it, or from a bare port.
pub(crate) struct Address(pub String);

impl FromPyObject<'_, '_> for Address {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match (value.extract::<(String, i64)>(), value.extract::<i64>()) {
            (Ok((host, port)), _) if host.contains(':') => format!("[{host}]:{port}"),
            (Ok((host, port)), _) => format!("{host}:{port}"),
            (_, Ok(port)) => port.to_string(),
            _ => value.extract()?,
        }))
    }
}

/// A node's identity. A number has four bytes of which the first is 0, so it comes back as a number and text as text.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub Identity);

impl FromPyObject<'_, '_> for Peer {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let identity = match value.extract::<i128>() {
            Ok(number) => u32::try_from(number).ok().filter(|number| *number < 1 << 24).map(Identity::from),
            Err(_) => Identity::new(&text_or_bytes(&value)?),
        };
        let expected = "a number from 0 to 16777215, or text of up to 20 bytes";
        identity.map(Self).ok_or_else(|| refuse("the identity", &*value, expected))
    }
}

impl<'py> IntoPyObject<'py> for Peer {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Infallible> {
        Ok(match (self.0.as_bytes(), str::from_utf8(self.0.as_bytes())) {
            (&[0, high, middle, low], _) => u32::from_be_bytes([0, high, middle, low]).into_pyobject(py)?.into_any(),
            (_, Ok(text)) => PyString::new(py, text).into_any(),
            (bytes, _) => PyBytes::new(py, bytes).into_any(),
        })
    }
}
