"""From a model to pipelines and weights on a device."""
