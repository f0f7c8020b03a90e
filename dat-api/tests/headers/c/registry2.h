/* Asks two entries' providers whether they are paths to the same hardware. */
DAT_RETURN dat_registry_providers_related(const DAT_NAME_PTR first, const DAT_NAME_PTR second,
                                          DAT_HA_RELATIONSHIP *relationship);
