"""The file formats: .pte programs, .ptd weights, and depute's additions to them. No torch here."""
