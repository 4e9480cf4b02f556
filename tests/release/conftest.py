collect_ignore_glob = ["*/stored_ops.py", "*/write_*.py"]
