dapl_core::export_provider!(dapl_verbs::Scm, dapl_rails::Rails<dapl_verbs::Scm>);
