"""Reports. They read run folders, and compute nothing that a run did not record."""
