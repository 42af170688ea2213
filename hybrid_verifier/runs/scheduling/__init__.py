"""The order in which jobs are done, and the cores or the cluster that do them."""
