"""What is built on bounds and point values: one folder a job, beside the parts that they share."""
