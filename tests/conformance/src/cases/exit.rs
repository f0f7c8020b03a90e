//! A process ends in the middle of things.

use crate::fixtures::*;

cases![exit_finds_threads_inside_calls];

/// Long enough for one copy between processes.
pub const LONG: usize = 256 << 10;

/// Reads back what it has written.
pub fn echo(end: &End, target: &DAT_RMR_TRIPLET) -> Outcome {
    let memory = end.zone.buffer(2 * LONG)?;
    let message = pattern(fastrand::u64(..), LONG);
    memory.write(0, &message);
    end.finish(end.endpoint.write(&[memory.segment(0..LONG)], target, 0, 0))?;
    end.finish(end.endpoint.read(&[memory.segment(LONG..2 * LONG)], target, 0, 0))?;
    assert_holds(&memory, LONG, &message);
    Ok(())
}

fn exit_finds_threads_inside_calls() -> Outcome {
    let exit_after = |time| {
        let (active, passive) = connected()?;
        let evd = passive.receives.clone();
        let target = passive.zone.buffer(LONG)?;
        let remote = target.remote(0..LONG);
        std::thread::spawn(move || evd.wait(FOREVER).is_ok());
        std::thread::spawn(move || while echo(&active, &remote).is_ok() {});
        std::thread::spawn(|| while connected().is_ok() {});
        std::thread::sleep(time);
        exit_among_threads()
    };
    assert_eq!(
        [1, 3, 10, 30, 100].map(|time| spawn(move || exit_after(Duration::from_millis(time))).wait().code()),
        [Some(0); 5]
    );
    Ok(())
}
