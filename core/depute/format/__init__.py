"""File formats: .pte programs, .ptd weights and depute's additions. This must not import torch."""
