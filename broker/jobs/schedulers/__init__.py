"""Hands a job to the cluster's scheduler, which runs the agent on each node. Without one, SSH starts the agent."""
