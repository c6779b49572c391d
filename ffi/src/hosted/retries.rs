//! Makes a queue pair's `timeout` and `retry_count` follow the peer timeout where the program has left them at 0.

use std::time::Duration;

use verbcore::ConnectOptions;
use verbcore::types::RetryCount;

use crate::boundary::{Call, Outcome};
use crate::verbs::connect::verbcore_connect_options;

/// The connect options at `pointer`, whose retries last for `silence` as far as the fields that are 0 allow.
pub fn connect_options(
    call: Call<'_>,
    pointer: *const verbcore_connect_options,
    silence: Duration,
) -> Outcome<ConnectOptions> {
    let own = call.growing_or_blank(pointer, "the connect options")?;
    let mut options = call.check(own.convert())?;
    if own.timeout == 0 {
        return Ok(options.outlasting(silence));
    }
    if own.retry_count == 0 {
        let each = options.timeout.duration().unwrap_or_default();
        let is_enough = |count: &RetryCount| each * (u32::from(count.get()) + 1) >= silence;
        // With no retry, one lost packet would end the connection.
        options.retry_count = (1..).map_while(RetryCount::new).find(is_enough).unwrap_or(RetryCount::MAX);
    }
    Ok(options)
}
