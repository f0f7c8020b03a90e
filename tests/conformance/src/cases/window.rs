//! Remote memory regions.

use crate::fixtures::*;

cases![
    opens_only_its_range,
    opens_only_its_privileges,
    rebind_revokes_the_old_key,
    free_or_an_empty_bind_revokes_the_key,
    bind_is_checked,
    send_with_invalidate_revokes_the_key,
    read_lands_in_a_window,
    window_for_one_endpoint,
];

const RANGE: std::ops::Range<usize> = 1000..2000;
const REMOTE: DAT_MEM_PRIV_FLAGS = DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG;

/// A window at the far end, on memory that is otherwise closed to the peer.
struct Scene {
    near: End,
    far: End,
    window: Window,
    memory: Buffer,
}

impl Scene {
    fn new() -> Result<Self> {
        let (near, far) = connected()?;
        near.buffer.fill(0..BUFFER_SIZE, 0xee);
        let memory = far.zone.buffer_with(4096, DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG)?;
        Ok(Self { window: far.zone.window()?, memory, near, far })
    }

    fn bind(&self, range: std::ops::Range<usize>, privileges: DAT_MEM_PRIV_FLAGS) -> Result<DAT_RMR_TRIPLET> {
        let target = self.window.bind(&self.memory, range, privileges, &self.far.endpoint, 42)?;
        let event = self.far.requests.completion(PATIENCE)?.expect(DAT_RMR_BIND_COMPLETION_EVENT)?;
        assert_eq!((event.binding().rmr_handle, event.cookie()), (self.window.handle(), 42));
        Ok(target)
    }

    fn post_write(&self, target: &DAT_RMR_TRIPLET) -> Result<()> {
        self.near.endpoint.write(&[self.near.buffer.segment(0..target.segment_length as usize)], target, 0, 0)
    }

    fn write(&self, target: &DAT_RMR_TRIPLET) -> Result<DAT_DTO_COMPLETION_STATUS> {
        let status = self.near.status_of(self.post_write(target))?;
        self.near.settle(&self.far).map(|()| status)
    }

    #[track_caller]
    fn assert_closed(&self, target: &DAT_RMR_TRIPLET) -> Outcome {
        self.memory.fill(0..4096, 0);
        self.near.is_refused(self.post_write(target), &[DAT_DTO_ERR_REMOTE_ACCESS])?;
        assert_holds(&self.memory, 0, &[0; 4096]);
        Ok(())
    }
}

fn opens_only_its_range() -> Outcome {
    for (shift, length) in [(-1, 8), (993, 8), (1000, 1), (0, 1001)] {
        let scene = Scene::new()?;
        let target = scene.bind(RANGE, REMOTE)?;
        let told = get!(dat_rmr_query(scene.window.handle(), DAT_RMR_FIELD_ALL))?;
        assert_eq!(
            (told.rmr_context, told.mem_priv, told.lmr_triplet.segment_length),
            (target.rmr_context, REMOTE, 1000)
        );
        assert_eq!(scene.write(&target)?, DAT_DTO_SUCCESS);
        assert_holds(&scene.memory, RANGE.start - 1, &[&[0][..], &[0xee; 1000], &[0]].concat());
        let virtual_address = target.virtual_address.wrapping_add_signed(shift);
        let stray = DAT_RMR_TRIPLET { virtual_address, segment_length: length, ..target };
        if length > 1 && shift >= 0 && splits_writes() {
            // There a write's last byte goes by itself, so the bytes within the window land before it is refused.
            scene.near.is_refused(scene.post_write(&stray), &[DAT_DTO_ERR_REMOTE_ACCESS])?;
            assert_holds(&scene.memory, RANGE.end, &[0]);
        } else {
            scene.assert_closed(&stray)?;
        }
    }
    Ok(())
}

fn opens_only_its_privileges() -> Outcome {
    let scene = Scene::new()?;
    let target = scene.bind(RANGE, DAT_MEM_PRIV_REMOTE_READ_FLAG)?;
    let near = &scene.near;
    scene.memory.write(RANGE.start, &pattern(1, 1000));
    near.finish(near.endpoint.read(&[near.buffer.segment(RANGE)], &target, 0, 0))?;
    assert_holds(&near.buffer, RANGE.start, &pattern(1, 1000));
    scene.assert_closed(&target)
}

fn rebind_revokes_the_old_key() -> Outcome {
    let scene = Scene::new()?;
    let old = scene.bind(RANGE, REMOTE)?;
    let new = scene.bind(RANGE, REMOTE)?;
    assert_eq!(scene.write(&new)?, DAT_DTO_SUCCESS);
    scene.assert_closed(&old)
}

fn free_or_an_empty_bind_revokes_the_key() -> Outcome {
    for frees in [true, false] {
        let scene = Scene::new()?;
        let target = scene.bind(RANGE, REMOTE)?;
        assert_refused(scene.memory.free(), DAT_INVALID_STATE);
        if frees { scene.window.free() } else { scene.bind(0..0, REMOTE).map(drop) }?;
        scene.assert_closed(&target)?;
        scene.memory.free()?;
    }
    Ok(())
}

fn bind_is_checked() -> Outcome {
    let Scene { far, window, memory, near: _near } = &Scene::new()?;
    let bind = |buffer: &Buffer, endpoint: &Endpoint| window.bind(buffer, 0..8, REMOTE, endpoint, 0);
    assert_refused(
        bind(&far.zone.buffer_with(8, DAT_MEM_PRIV_LOCAL_READ_FLAG)?, &far.endpoint),
        DAT_PRIVILEGES_VIOLATION,
    );
    assert_refused(bind(&far.adapter().zone()?.buffer(8)?, &far.endpoint), DAT_PROTECTION_VIOLATION);
    assert_refused(bind(memory, &Link::new(&far.adapter().zone()?, None)?.endpoint), DAT_PROTECTION_VIOLATION);
    assert_refused(bind(memory, &Link::new(&far.zone, None)?.endpoint), DAT_INVALID_STATE);
    let beyond = DAT_LMR_TRIPLET { segment_length: 4097, ..memory.all().raw() };
    let rmr = window.handle();
    let lmr = memory.handle();
    let ep = far.endpoint.handle();
    assert_refused(
        get!(dat_rmr_bind(rmr, lmr, &beyond, REMOTE, DAT_VA_TYPE_VA, ep, cookie(0), 0)),
        DAT_INVALID_PARAMETER,
    );
    assert_silent(&far.requests);
    Ok(())
}

fn send_with_invalidate_revokes_the_key() -> Outcome {
    need(INVALIDATION);
    let scene = Scene::new()?;
    let target = scene.bind(RANGE, REMOTE)?;
    let near = &scene.near;
    let far = &scene.far;
    let ep = near.endpoint.handle();
    let message = near.buffer.segment(0..8).raw();
    let key = target.rmr_context;
    for (invalidate, operation) in [(DAT_FALSE, DAT_DTO_RECEIVE), (DAT_TRUE, DAT_DTO_RECEIVE_WITH_INVALIDATE)] {
        assert_eq!(scene.write(&target)?, DAT_DTO_SUCCESS);
        far.post_receives(0..1)?;
        near.finish(call!(dat_ep_post_send_with_invalidate(ep, 1, &message, cookie(0), 0, invalidate, key)))?;
        let received = far.receives.completion(PATIENCE)?.completion();
        assert_eq!((received.operation, received.transfered_length), (operation, 8));
        assert!(invalidate == DAT_FALSE || received.rmr_context == key);
    }
    scene.assert_closed(&target)
}

fn read_lands_in_a_window() -> Outcome {
    let scene = Scene::new()?;
    let sink = scene.bind(RANGE, REMOTE)?;
    let source = scene.near.buffer.remote(0..2000);
    let far = &scene.far;
    let read = |sink: &DAT_RMR_TRIPLET| {
        call!(dat_ep_post_rdma_read_to_rmr(far.endpoint.handle(), sink, cookie(0), &source, 0))
    };
    assert_eq!(far.finish(read(&sink))?.completion().operation, DAT_DTO_RDMA_READ);
    assert!(read(&DAT_RMR_TRIPLET { segment_length: 1001, ..sink }).is_err());
    assert_holds(&scene.memory, RANGE.start, &[&[0xee; 1000][..], &[0]].concat());
    Ok(())
}

fn window_for_one_endpoint() -> Outcome {
    let mut scene = Scene::new()?;
    let made = get!(dat_rmr_create_for_ep(scene.far.zone.handle()));
    if scene.far.adapter().attributes()?.provider.rmr_scope_supported == DAT_RMR_SCOPE_PZ {
        assert_refused(made, DAT_MODEL_NOT_SUPPORTED);
        return Ok(());
    }
    let rmr = made?;
    let lmr = scene.memory.handle();
    let ep = scene.far.endpoint.handle();
    let range = scene.memory.segment(RANGE).raw();
    let rmr_context = get!(dat_rmr_bind(rmr, lmr, &range, REMOTE, DAT_VA_TYPE_VA, ep, cookie(0), 0))?;
    scene.far.requests.completion(PATIENCE)?;
    let target = DAT_RMR_TRIPLET { rmr_context, ..scene.memory.remote(RANGE) };
    assert_eq!(scene.write(&target)?, DAT_DTO_SUCCESS);

    let (other, _its_peer) = connected_in(&scene.near.zone, &scene.far.zone, None)?;
    let _first = std::mem::replace(&mut scene.near, other);
    scene.near.buffer.fill(0..1000, 0xee);
    scene.assert_closed(&target)?;
    Ok(call!(dat_rmr_free(rmr))?)
}
