"""The compile job, the stages that it goes through, and the cache."""
