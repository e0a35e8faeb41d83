apiVersion: v2
name: steadfed
description: The hub of a steadfed consortium, or one of its sites.
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
