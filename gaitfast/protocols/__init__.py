"""Who trains and who is tested: protocols as TOML files, and the trials that they lay over a store."""
