//! Reading, printing, starting and stopping counters.

use std::ops::Range;

use dat_api::*;

use crate::handles::{Handle, Kind};
use crate::objects::{endpoint::Endpoint, evd::Evd};
use crate::seams::transport::Transport;
use crate::seams::{Error, Result};
use crate::shared::adapter::Adapter;

const CONNECTION_COUNTERS: Range<u32> = DCNT_IA_CM_LISTEN..DCNT_IA_CM_ERR;
const CONNECTION_ERRORS: Range<u32> = DCNT_IA_CM_ERR..DCNT_IA_LNK_ERR_RCV;
const LINK_COUNTERS: Range<u32> = DCNT_IA_LNK_ERR_RCV..DCNT_IA_DIAG_ERR_RQ_RAE;
const DIAGNOSTIC_COUNTERS: Range<u32> = DCNT_IA_DIAG_ERR_RQ_RAE..DCNT_IA_ALL_COUNTERS;

pub(crate) struct Reading {
    names: Names,
    first: usize,
    pub values: Vec<u64>,
}

impl Reading {
    pub fn print(&self) {
        let all = self.values.len() > 1;
        for (index, value) in self.values.iter().enumerate().filter(|(_, value)| !all || **value != 0) {
            let name = self.names.of((self.first + index) as u32).unwrap_or_default();
            trace::print(format_args!("{name} = {value}"));
        }
    }
}

/// One counter, or all if `counter` is their number.
fn take(values: &mut [u64], names: Names, counter: u32, reset: bool) -> Result<Reading> {
    let range = match counter as usize {
        all if all == values.len() => 0..all,
        one if one < values.len() => one..one + 1,
        _ => return Err(Error::argument(3)),
    };
    let reading = Reading { names, first: range.start, values: values[range.clone()].to_vec() };
    if reset {
        values[range].fill(0);
    }
    Ok(reading)
}

pub(crate) fn of_adapter<T: Transport>(
    Adapter { counters, .. }: &Adapter<T>,
    counter: u32,
    reset: bool,
) -> Result<Reading> {
    let reading = take(&mut counters.values(), names::DAT_IA_COUNTERS, counter, false)?;
    for index in (reading.first..reading.first + reading.values.len()).filter(|_| reset) {
        counters.set(index, 0);
    }
    Ok(reading)
}

/// Of an endpoint or an EVD.
pub(crate) fn of_object<T: Transport>(handle: Handle, counter: u32, reset: bool) -> Result<Reading> {
    if let Ok(mut endpoint) = Endpoint::<T>::lock(handle) {
        let totals = endpoint.status.counters.each_ref().map(status::Word::get);
        let less = |it: &[u64]| std::array::from_fn(|index| totals[index].wrapping_sub(it[index]));
        let mut values: [u64; DCNT_EP_ALL_COUNTERS as usize] = less(&endpoint.counter_baseline);
        let reading = take(&mut values, names::DAT_EP_COUNTERS, counter, reset);
        endpoint.counter_baseline = less(&values);
        return reading;
    }
    let counters = &mut Evd::<T>::lock(handle).map_err(|_| Error::handle(DAT_NO_SUBTYPE))?.counters.0;
    // A dequeue counts only its outcome. Between readings, the total holds what it differs from their sum by.
    let outcomes =
        |it: &[u64]| it[DCNT_EVD_DEQUEUE_FOUND as usize].wrapping_add(it[DCNT_EVD_DEQUEUE_NOT_FOUND as usize]);
    let total = DCNT_EVD_DEQUEUE as usize;
    counters[total] = counters[total].wrapping_add(outcomes(counters));
    let reading = take(counters, names::DAT_EVD_COUNTERS, counter, reset);
    counters[total] = counters[total].wrapping_sub(outcomes(counters));
    reading
}

fn device_counters(kind: DAT_IA_COUNTER_TYPE) -> Result<Range<u32>> {
    match kind {
        // These are ours, and always run.
        DCNT_IA_CM => Ok(0..0),
        DCNT_IA_LNK => Ok(LINK_COUNTERS),
        DCNT_IA_DIAG => Ok(DIAGNOSTIC_COUNTERS),
        _ => Err(Error::argument(3)),
    }
}

pub(crate) fn start<T: Transport>(adapter: &Adapter<T>, kind: DAT_IA_COUNTER_TYPE) -> Result<()> {
    let totals: Vec<_> =
        device_counters(kind)?.filter_map(|it| Some((it, adapter.transport().device_counter(it)?))).collect();
    adapter.counter_baseline.lock().extend(totals);
    Ok(())
}

/// Sets the device's counters to what they gained since `start`.
pub(crate) fn stop<T: Transport>(adapter: &Adapter<T>, kind: DAT_IA_COUNTER_TYPE) -> Result<()> {
    for counter in device_counters(kind)? {
        let baseline = adapter.counter_baseline.lock().remove(&counter);
        if let Some(before) = baseline
            && let Some(now) = adapter.transport().device_counter(counter)
        {
            adapter.counters.set(counter as usize, now.saturating_sub(before));
        }
    }
    Ok(())
}

const DEVICE_TRACE_BITS: [(u32, DAT_IA_COUNTER_TYPE); 2] =
    [(trace::LINK_ERRORS | trace::LINK_WARN, DCNT_IA_LNK), (trace::DIAGNOSTICS, DCNT_IA_DIAG)];

/// Starts the device's counters that `DAPL_DBG_TYPE` asks to see.
pub(crate) fn start_traced<T: Transport>(adapter: &Adapter<T>) {
    for (_, kind) in DEVICE_TRACE_BITS.iter().filter(|(bits, _)| trace::enabled(*bits)) {
        _ = start(adapter, *kind);
    }
}

pub(crate) fn trace_at_close<T: Transport>(adapter: &Adapter<T>) {
    for (_, kind) in DEVICE_TRACE_BITS.iter().filter(|(bits, _)| trace::enabled(*bits)) {
        _ = stop(adapter, *kind);
    }
    for (bits, range) in [
        (trace::COUNTERS | trace::IA_STATISTICS, 0..CONNECTION_COUNTERS.start),
        (trace::COUNTERS | trace::CM_STATISTICS, CONNECTION_COUNTERS),
        (trace::COUNTERS | trace::CM_ERRORS, CONNECTION_ERRORS),
        (trace::LINK_ERRORS | trace::LINK_WARN, LINK_COUNTERS),
        (trace::DIAGNOSTICS, DIAGNOSTIC_COUNTERS),
    ] {
        if trace::enabled(bits) {
            let (first, end) = (range.start as usize, range.end as usize);
            Reading { names: names::DAT_IA_COUNTERS, first, values: adapter.counters.values()[first..end].to_vec() }
                .print();
        }
    }
}
