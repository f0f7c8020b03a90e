//! Living in someone else's process.

use super::exit::{LONG, echo};
use crate::fixtures::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

cases![
    descriptors_close_on_exec,
    child_gets_errors_and_the_parent_goes_on,
    child_frees_an_inherited_region,
    fork_beside_a_busy_thread,
    signals_are_left_to_the_consumer,
    interrupted_wait_loses_nothing,
    signals_come_at_any_rate,
    main_thread_ends_first,
    library_is_unloaded_and_loaded_again,
    region_is_freed_from_inside_free,
];

fn descriptors_close_on_exec() -> Outcome {
    let before = descriptors();
    let (active, passive, service) = apart()?;
    service.join(&active, &passive)?;
    let caller = End::within(&active.zone, None)?;
    let _request = service.called_by(&caller.endpoint, &[])?;
    get!(dat_cno_fd_create(active.adapter().handle(), &mut 0))?;
    active.reaches(&passive)?;
    let ours: Vec<_> = descriptors().into_iter().filter(|descriptor| !before.contains(descriptor)).collect();
    assert!(!ours.is_empty());
    for descriptor in ours {
        let name = std::fs::read_link(format!("/proc/self/fd/{descriptor}"));
        assert_ne!(system!(fcntl(descriptor, libc::F_GETFD)) & libc::FD_CLOEXEC, 0, "{name:?} stays open");
    }
    Ok(())
}

fn child_gets_errors_and_the_parent_goes_on() -> Outcome {
    let (active, passive) = connected()?;
    active.reaches(&passive)?;
    active.buffer.write(0, b"before the fork");
    let child = Peer::start(|line| {
        assert_refused(active.endpoint.send(&[], 0, 0), DAT_INVALID_HANDLE);
        assert_refused(active.endpoint.disconnect(DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
        assert_refused(passive.adapter().close(DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
        let (near, far) = connected()?;
        near.reaches(&far)?;
        line.meet()?;
        assert_holds(&active.buffer, 0, b"before the fork");
        Ok(())
    })?;
    passive.buffer.write(0, b"after it, by RDMA");
    passive.finish(passive.endpoint.write(&[passive.buffer.segment(0..17)], &active.buffer.remote(0..17), 0, 0))?;
    assert_holds(&active.buffer, 0, b"after it, by RDMA");
    child.line.meet()?;
    child.passes();
    active.reaches(&passive)
}

/// MPI's registration cache does this when the child frees a buffer, and ends the job if it fails.
fn child_frees_an_inherited_region() -> Outcome {
    let (active, passive) = connected()?;
    let child = Peer::start(|_| {
        assert_refused(call!(dat_lmr_free(active.zone.handle())), DAT_INVALID_HANDLE);
        Ok(active.buffer.free().and(passive.buffer.free())?)
    })?;
    child.passes();
    active.reaches(&passive)
}

/// Whatever lock the other thread holds at the fork, the child can still open an adapter and exit.
fn fork_beside_a_busy_thread() -> Outcome {
    let stop = AtomicBool::new(false);
    let zone = zone()?;
    let busy = || -> Outcome {
        while !stop.load(SeqCst) {
            let (active, passive) = connected_in(&zone, &self::zone()?, None)?;
            active.reaches(&passive)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let thread = scope.spawn(busy);
        let statuses: Vec<_> = (0..12).map(|_| fork(|| Ok(End::new().map(drop)?)).wait().code()).collect();
        stop.store(true, SeqCst);
        assert_eq!(statuses, [Some(0); 12]);
        thread.join().expect("the thread ends")
    })
}

fn signal_field(thread: &str, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status")).ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name))?.trim(), 16).ok()
}

/// The library installs no handler, and its threads take no signal that the consumer's could.
fn signals_are_left_to_the_consumer() -> Outcome {
    const STANDARD: u64 = (1 << 31) - 1;
    let main = std::process::id().to_string();
    let dispositions =
        || ["SigCgt:", "SigIgn:", "SigBlk:"].map(|name| signal_field(&main, name).map(|set| set & STANDARD));
    let before = dispositions();
    let (active, passive) = connected()?;
    active.reaches(&passive)?;
    assert_eq!(dispositions(), before);

    let waited = 1 << (libc::SIGUSR1 - 1);
    // SAFETY: a signal set is an array of bits, in which the first word holds the standard signals.
    let set: libc::sigset_t =
        unsafe { std::mem::transmute::<[u64; 16], _>(std::array::from_fn(|at| if at == 0 { waited } else { 0 })) };
    system!(pthread_sigmask(libc::SIG_BLOCK, &set, null_mut()));
    system!(kill(libc::getpid(), libc::SIGUSR1));
    active.reaches(&passive)?;
    assert_eq!(system!(sigwaitinfo(&set, null_mut())), libc::SIGUSR1);
    Ok(())
}

static SIGNALS: AtomicUsize = AtomicUsize::new(0);

fn count_alarms() {
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    // SAFETY: zero is a valid action, and has no `SA_RESTART`.
    let action = libc::sigaction { sa_sigaction: count as *const () as usize, ..unsafe { std::mem::zeroed() } };
    system!(sigaction(libc::SIGALRM, &action, null_mut()));
}

fn echo_on_a_new_connection() -> Outcome {
    let (active, passive) = connected()?;
    let target = passive.zone.buffer(LONG)?;
    echo(&active, &target.remote(0..LONG))
}

/// The next is sent as soon as the last has been handled.
fn signals_come_at_any_rate() -> Outcome {
    count_alarms();
    let victim = system!(pthread_self());
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                let handled = SIGNALS.load(SeqCst);
                system!(pthread_kill(victim, libc::SIGALRM));
                while SIGNALS.load(SeqCst) == handled {
                    std::thread::yield_now();
                }
                std::thread::sleep(Duration::from_micros(1));
            }
        });
        let mut rounds = (0..).take_while(|round| *round < 3 || SIGNALS.load(SeqCst) < 2000);
        let outcome = rounds.try_for_each(|_| echo_on_a_new_connection());
        done.store(true, SeqCst);
        outcome
    })
}

/// The kernel then knows no memory under the process's id.
fn main_thread_ends_first() -> Outcome {
    let (peer, end) = Peer::connected(|end, line| {
        let line = Line(line.0.try_clone()?);
        let status = format!("/proc/{}/stat", std::process::id());
        let work = move || {
            eventually("the main thread has ended", || {
                std::fs::read_to_string(&status).is_ok_and(|it| it.contains(") Z"))
            });
            let memory = end.zone.buffer(LONG)?;
            echo(&end, &line.trade(memory.remote(0..LONG))?)?;
            echo_on_a_new_connection()?;
            Outcome::Ok(line.meet()?)
        };
        std::thread::spawn(move || match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
            Ok(Ok(())) => std::process::exit(0),
            Ok(Err(failure)) => {
                eprintln!("{}", failure.0);
                std::process::exit(1)
            }
            Err(_) => std::process::exit(1),
        });
        system!(syscall(libc::SYS_exit, 0));
        unreachable!()
    })?;
    let memory = end.zone.buffer(LONG)?;
    echo(&end, &peer.line.trade(memory.remote(0..LONG))?)?;
    peer.line.meet()?;
    peer.passes();
    Ok(())
}

fn interrupted_wait_loses_nothing() -> Outcome {
    count_alarms();
    let period = libc::timeval { tv_sec: 0, tv_usec: 2000 };
    system!(setitimer(libc::ITIMER_REAL, &libc::itimerval { it_interval: period, it_value: period }, null_mut()));
    while SIGNALS.load(SeqCst) < 200 {
        let (active, passive) = connected()?;
        active.reaches(&passive)?;
        let began = Instant::now();
        assert_silent(&passive.receives);
        assert!(began.elapsed() >= MOMENT);
        active.disconnect(PATIENCE)?;
    }
    Ok(())
}

/// On a thread that outlives the library, as in `MPI_Finalize`; the last round leaves its adapter open.
fn library_is_unloaded_and_loaded_again() -> Outcome {
    type Open = unsafe extern "C" fn(*const i8, i32, &mut DAT_HANDLE, &mut DAT_HANDLE, u32, u32, u32) -> DAT_RETURN;
    type Close = unsafe extern "C" fn(DAT_HANDLE, u32) -> DAT_RETURN;
    let name = std::ffi::CString::new(entry())?;
    for (scope, closes) in [(libc::RTLD_LOCAL, true), (libc::RTLD_GLOBAL, true), (libc::RTLD_LOCAL, false)] {
        let round = || {
            let library = system!(dlopen(c"libdat2.so.2".as_ptr(), libc::RTLD_NOW | scope));
            let [open, close] = [c"dat_ia_openv", c"dat_ia_close"].map(|name| system!(dlsym(library, name.as_ptr())));
            let mut evd = null_mut();
            let mut ia = null_mut();
            // SAFETY: the symbols have these types, and the library is loaded until below.
            unsafe {
                let open = std::mem::transmute::<DAT_PVOID, Open>(open);
                let close = std::mem::transmute::<DAT_PVOID, Close>(close);
                assert_eq!(open(name.as_ptr().cast(), 8, &mut evd, &mut ia, 2, 0, DAT_FALSE), DAT_SUCCESS);
                assert!(!closes || close(ia, DAT_CLOSE_GRACEFUL_FLAG) == DAT_SUCCESS);
            }
            assert_eq!(system!(dlclose(library)), 0);
        };
        std::thread::scope(|threads| threads.spawn(round).join()).expect("the thread ends");
        if closes {
            eventually("no thread of the library's is left", || Holdings::now().threads == alone());
        }
    }
    let (active, passive) = connected()?;
    active.reaches(&passive)
}

/// MPI's registration cache does this, from whichever thread calls `free`: the library's own too, under any lock.
fn region_is_freed_from_inside_free() -> Outcome {
    static REGIONS: [AtomicUsize; 600] = [const { AtomicUsize::new(0) }; 600];
    static NEXT: AtomicUsize = AtomicUsize::new(usize::MAX / 2);
    static FREED: AtomicUsize = AtomicUsize::new(0);
    allocator::on_free(|| {
        let region = REGIONS.get(NEXT.fetch_add(1, SeqCst)).map_or(0, |region| region.swap(0, SeqCst));
        if region != 0 && call!(dat_lmr_free(region as _)).is_ok() {
            FREED.fetch_add(1, SeqCst);
        }
    });
    let zone = zone()?;
    let memory = map(4096);
    for region in &REGIONS {
        region.store(Region::new(&zone, memory, 4096, DAT_MEM_PRIV_ALL_FLAG)?.handle as usize, SeqCst);
    }
    NEXT.store(0, SeqCst);
    while NEXT.load(SeqCst) < REGIONS.len() {
        let (active, passive) = connected_in(&zone, &zone, None)?;
        active.reaches(&passive)?;
        let window = zone.window()?;
        window.bind(&active.buffer, 0..8, DAT_MEM_PRIV_ALL_FLAG, &active.endpoint, 0)?;
        active.disconnect(PATIENCE)?;
    }
    eventually("every region is freed", || FREED.load(SeqCst) == REGIONS.len());
    Ok(())
}
