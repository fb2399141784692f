"""What each stage uses to forecast its steps: the plan context, text statistics and throughput."""
