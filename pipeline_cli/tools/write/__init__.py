"""`pipe write`: a spec's records as shards, beside a spec that reads them. `writing` puts the parts together."""
