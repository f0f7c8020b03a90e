/* Part of end.c: each call that DAT 1.2 translates, on a connected endpoint. */

static void agent(void *instance, DAT_EVD_HANDLE evd) {}

static void queries(void)
{
    DAT_IA_ATTR adapter;
    DAT_PROVIDER_ATTR provider;
    WORKS(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &adapter, DAT_PROVIDER_FIELD_ALL, &provider));
    assert(adapter.max_message_size >= SIZE && adapter.max_message_size <= UINT32_MAX && adapter.max_srqs > 0);
    assert(provider.dapl_version_major == 1 && provider.dapl_version_minor == 2);
    assert(!strcmp(provider.provider_specific_attr[0].name, "DAT_IB_PROVIDER_NAME"));

    DAT_EP_PARAM endpoint;
    WORKS(dat_ep_query(ep, DAT_EP_FIELD_ALL, &endpoint));
    assert(endpoint.ia_handle == ia && endpoint.ep_state == DAT_EP_STATE_CONNECTED && endpoint.pz_handle == pz);
    assert(endpoint.connect_evd_handle == connection && endpoint.ep_attr.max_request_dtos == 6);

    DAT_LMR_PARAM region;
    WORKS(dat_lmr_query(lmr, DAT_LMR_FIELD_ALL, &region));
    assert(region.lmr_context == local_key && region.rmr_context == own.key && region.registered_size == sizeof memory);

    DAT_CNO_HANDLE cno;
    DAT_CNO_PARAM notifier;
    WORKS(dat_cno_create(ia, ((DAT_OS_WAIT_PROXY_AGENT){memory, agent}), &cno));
    WORKS(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &notifier));
    assert(notifier.agent.instance_data == memory && notifier.agent.proxy_agent_func == agent);
}

static void other_endpoints(void)
{
    DAT_SRQ_HANDLE srq;
    DAT_SRQ_PARAM shared;
    DAT_LMR_TRIPLET whole = segment(READ, 0, SIZE);
    DAT_EP_HANDLE other;
    DAT_EP_PARAM param;
    WORKS(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){.max_recv_dtos = 4, .max_recv_iov = 1}, &srq));
    WORKS(dat_srq_post_recv(srq, 1, &whole, cookie));
    WORKS(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &shared));
    assert(shared.srq_state == DAT_SRQ_STATE_OPERATIONAL && shared.outstanding_dto_count == 1);
    WORKS(dat_ep_query(ep, DAT_EP_FIELD_ALL, &param));
    WORKS(dat_ep_create_with_srq(ia, pz, receives, requests, connection, srq, &param.ep_attr, &other));

    WORKS(dat_ep_create(ia, pz, receives, requests, connection, NULL, &other));
    param.recv_evd_handle = requests;
    param.ep_attr.max_rdma_size = 1ULL << 32;
    WORKS(dat_ep_modify(other, DAT_EP_FIELD_RECV_EVD_HANDLE, &param));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_modify(other, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE, &param));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_create(ia, pz, receives, requests, connection, &param.ep_attr, &(DAT_HANDLE){0}));
    WORKS(dat_ep_query(other, DAT_EP_FIELD_ALL, &param));
    assert(param.recv_evd_handle == requests && param.pz_handle == pz);

    struct sockaddr *address;
    DAT_CONN_QUAL qualifier = listen_anywhere(&address);
    WORKS(dat_ep_connect(other, address, qualifier, PATIENCE, 0, NULL, DAT_QOS_BEST_EFFORT, 0));
    WORKS(dat_cr_reject(await(connection, DAT_CONNECTION_REQUEST_EVENT).cr_arrival_event_data.cr_handle));
    await(connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
}

static void windows(void)
{
    DAT_RMR_HANDLE rmr;
    DAT_RMR_CONTEXT key;
    DAT_RMR_PARAM param;
    DAT_LMR_TRIPLET range = segment(READ, 8, 100);
    WORKS(dat_lmr_sync_rdma_read(ia, &range, 1));
    WORKS(dat_rmr_create(pz, &rmr));
    WORKS(dat_rmr_bind(rmr, &range, DAT_MEM_PRIV_REMOTE_READ_FLAG, ep, cookie, 0, &key));
    DAT_RMR_BIND_COMPLETION_EVENT_DATA done = await(requests, DAT_RMR_BIND_COMPLETION_EVENT).rmr_completion_event_data;
    assert(done.rmr_handle == rmr && done.status == DAT_RMR_BIND_SUCCESS);
    WORKS(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &param));
    assert(param.rmr_context == key && !memcmp(&param.lmr_triplet, &range, sizeof range));
    range.lmr_context ^= 0x5a5a00;
    FAILS(DAT_INVALID_PARAMETER, dat_rmr_bind(rmr, &range, DAT_MEM_PRIV_REMOTE_READ_FLAG, ep, cookie, 0, &key));
}

static void events_and_errors(void)
{
    DAT_EVD_HANDLE evd;
    DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT, .event_data.software_event_data.pointer = memory};
    WORKS(dat_evd_create(ia, 4, NULL, DAT_EVD_SOFTWARE_FLAG, &evd));
    WORKS(dat_evd_post_se(evd, &event));
    assert(dat_evd_dequeue(evd, NULL) == (DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | DAT_INVALID_ARG2));
    assert(await(evd, DAT_SOFTWARE_EVENT).software_event_data.pointer == memory);
    FAILS(DAT_QUEUE_EMPTY, dat_evd_dequeue(evd, &event));

    /* Cut to 32 bits, these lengths would be valid. */
    DAT_LMR_TRIPLET huge = segment(SENT, 0, (1ULL << 32) + 8), small = segment(SENT, 0, 8);
    DAT_RMR_TRIPLET far = {.rmr_context = peer.key, .target_address = peer.target, .segment_length = (1ULL << 32) + 8};
    FAILS(DAT_LENGTH_ERROR, dat_ep_post_send(ep, 1, &huge, cookie, 0));
    FAILS(DAT_LENGTH_ERROR, dat_ep_post_recv(ep, 1, &huge, cookie, 0));
    FAILS(DAT_LENGTH_ERROR, dat_ep_post_rdma_write(ep, 1, &small, cookie, &far, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_post_send(ep, -1, &small, cookie, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_post_send(ep, 1000, &small, cookie, 0));

    const char *type, *subtype;
    assert(DAT_GET_SUBTYPE(dat_pz_free(pz)) == DAT_INVALID_STATE_PZ_IN_USE);
    assert(DAT_GET_SUBTYPE(dat_ia_open("no such entry", 8, &evd, &(DAT_HANDLE){0})) == DAT_NAME_NOT_REGISTERED);
    WORKS(dat_strerror(dat_pz_free(pz), &type, &subtype));
    assert(!strcmp(subtype, "DAT_INVALID_STATE_PZ_IN_USE"));
    WORKS(dat_strerror(DAT_NOT_IMPLEMENTED, &type, &subtype));
    assert(!strcmp(type, "DAT_NOT_IMPLEMENTED"));
}

static void translations(void)
{
    queries();
    other_endpoints();
    windows();
    events_and_errors();
}
