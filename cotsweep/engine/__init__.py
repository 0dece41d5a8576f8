"""Plans what a sweep lacks, and runs it. The command line and Python both call this."""
