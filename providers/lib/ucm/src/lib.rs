dapl_core::export_provider!(dapl_verbs::Ucm, dapl_rails::Rails<dapl_verbs::Ucm>);
