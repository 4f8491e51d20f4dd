"""Price a call by the usage that its server reported. This needs no counting or fitting."""
