dapl_core::export_provider!(dapl_verbs::Cma);
