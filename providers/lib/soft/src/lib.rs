//! `libdaplsoft`: DAT with no RDMA device.

dapl_core::export_provider!(dapl_soft::Soft, dapl_rails::Rails<dapl_soft::Soft>);
