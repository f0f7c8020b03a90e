//! Shared receive queues.

use crate::fixtures::*;

cases![
    completions_name_their_endpoints,
    is_full_at_its_depth_until_resized,
    send_waits_for_a_shared_receive,
    low_watermark_fires_once,
    soft_high_watermark_fires,
    hard_high_watermark_breaks_the_connection,
    disconnect_leaves_the_queue_to_the_others,
];

/// Two senders, whose peers share a queue of 8 and their EVDs.
struct Scene {
    senders: Vec<End>,
    receivers: Vec<Endpoint>,
    shared: SharedQueue,
    far: End,
}

impl Scene {
    fn new(posted: u64) -> Result<Self> {
        need(SHARED_QUEUES);
        let near = zone()?;
        let far = End::new()?;
        let service = Service::new(far.adapter())?;
        let shared = far.zone.shared_queue(8)?;
        let mut senders = Vec::new();
        let mut receivers = Vec::new();
        for _ in 0..2 {
            let evds = [Some(&far.receives), Some(&far.requests), Some(&far.connection)];
            let sender = End::within(&near, None)?;
            let receiver = far.zone.endpoint(evds, None, Some(&shared))?;
            service.called_by(&sender.endpoint, &[])?.accept(&receiver, &[])?;
            [&sender, &far].iter().try_for_each(|end| end.sees(DAT_CONNECTION_EVENT_ESTABLISHED).map(drop))?;
            senders.push(sender);
            receivers.push(receiver);
        }
        let scene = Self { senders, receivers, shared, far };
        (0..posted).try_for_each(|slot| scene.post(slot)).map(|()| scene)
    }

    fn post(&self, slot: u64) -> Result<()> {
        self.shared.receive(&[self.far.buffer.segment(slot as usize * 8..slot as usize * 8 + 8)], slot)
    }

    fn send(&self, sender: usize, value: u64) -> Result<()> {
        let end = &self.senders[sender];
        end.buffer.write(0, &value.to_ne_bytes());
        end.finish(end.endpoint.send(&[end.buffer.segment(0..8)], 0, 0)).map(drop)
    }

    #[track_caller]
    fn assert_receives(&self, sender: usize, value: u64) -> Outcome {
        let event = self.far.receives.completion(PATIENCE)?;
        assert_eq!(event.completion().ep_handle, self.receivers[sender].handle());
        assert_eq!(self.far.buffer.word(event.cookie() as usize * 8), value);
        Ok(())
    }

    fn next_error(&self) -> Result<(DAT_HANDLE, u32)> {
        let error = self.far.adapter().errors().wait(PATIENCE)?.error();
        Ok((error.dat_handle, error.reason as u32))
    }
}

fn completions_name_their_endpoints() -> Outcome {
    let scene = Scene::new(8)?;
    for (value, sender) in (100..).zip([0, 1, 1, 0, 1]) {
        scene.send(sender, value)?;
        scene.assert_receives(sender, value)?;
    }
    let told = scene.shared.query()?;
    assert_eq!((told.available_dto_count, told.outstanding_dto_count, told.max_recv_dtos), (3, 3, 8));
    assert_eq!((told.pz_handle, told.srq_state), (scene.far.zone.handle(), DAT_SRQ_STATE_OPERATIONAL));
    assert_eq!(scene.receivers[0].query()?.srq_handle, scene.shared.handle());
    assert_refused(scene.receivers[0].receive(&[], 0), DAT_INVALID_STATE);
    assert_refused(scene.shared.free(), DAT_INVALID_STATE);
    Ok(())
}

fn is_full_at_its_depth_until_resized() -> Outcome {
    let scene = Scene::new(8)?;
    assert_refused(scene.post(8), DAT_INSUFFICIENT_RESOURCES);
    assert_refused(call!(dat_srq_resize(scene.shared.handle(), 4)), DAT_INVALID_STATE);
    let resized = call!(dat_srq_resize(scene.shared.handle(), 100));
    if resized.is_err() && !has(SHARED_QUEUES_GROW) {
        assert_refused(resized, DAT_MODEL_NOT_SUPPORTED);
        return Ok(());
    }
    resized?;
    (8..100).try_for_each(|slot| scene.post(slot))?;
    (0..100).try_for_each(|value| scene.send(0, value))?;
    (0..100).try_for_each(|value| scene.assert_receives(0, value))
}

fn send_waits_for_a_shared_receive() -> Outcome {
    need(SENDS_WAIT);
    let scene = Scene::new(0)?;
    scene.senders[1].endpoint.send(&[scene.senders[1].buffer.segment(0..8)], 0, 0)?;
    assert_silent(&scene.far.receives);
    scene.post(0)?;
    scene.assert_receives(1, 0)
}

fn low_watermark_fires_once() -> Outcome {
    let scene = Scene::new(8)?;
    call!(dat_srq_set_lw(scene.shared.handle(), 5))?;
    (0..3).try_for_each(|value| scene.send(0, value))?;
    assert_silent(&scene.far.adapter().errors());
    scene.send(1, 3)?;
    assert_eq!(scene.next_error()?, (scene.shared.handle(), DAT_SRQ_LOW_WATERMARK_EVENT));
    scene.send(1, 4)?;
    assert_silent(&scene.far.adapter().errors());
    call!(dat_srq_set_lw(scene.shared.handle(), 5))?;
    assert_eq!(scene.next_error()?, (scene.shared.handle(), DAT_SRQ_LOW_WATERMARK_EVENT));
    Ok(())
}

fn soft_high_watermark_fires() -> Outcome {
    let scene = Scene::new(8)?;
    let watched = scene.receivers[0].handle();
    call!(dat_ep_set_watermark(watched, 2, DAT_WATERMARK_INFINITE))?;
    [0, 1, 1, 1, 0].into_iter().try_for_each(|sender| scene.send(sender, 0))?;
    assert_silent(&scene.far.adapter().errors());
    scene.send(0, 0)?;
    assert_eq!(scene.next_error()?, (watched, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT));
    let mut held = 0;
    get!(dat_ep_recv_query(watched, &mut held))?;
    assert_eq!(held, 3);
    Ok(())
}

fn hard_high_watermark_breaks_the_connection() -> Outcome {
    let scene = Scene::new(8)?;
    call!(dat_ep_set_watermark(scene.receivers[0].handle(), DAT_WATERMARK_INFINITE, 1))?;
    scene.send(0, 0)?;
    scene.senders[0].endpoint.send(&[], 0, 0)?;
    assert_eq!(scene.far.sees(DAT_CONNECTION_EVENT_BROKEN)?.connection().ep_handle, scene.receivers[0].handle());
    Ok(scene.send(1, 0)?)
}

fn disconnect_leaves_the_queue_to_the_others() -> Outcome {
    let scene = Scene::new(8)?;
    scene.senders[0].disconnect(PATIENCE)?;
    scene.far.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
    let errors = scene.far.adapter().errors();
    assert_eq!(errors.expect(DAT_ASYNC_ERROR_EP_BROKEN, PATIENCE)?.error().dat_handle, scene.receivers[0].handle());
    assert_refused(scene.receivers[0].receive(&[], 0), DAT_INVALID_STATE);
    scene.receivers[0].free()?;
    assert_silent(&errors);
    for value in 0..8 {
        scene.send(1, value)?;
        scene.assert_receives(1, value)?;
    }
    Ok(())
}
