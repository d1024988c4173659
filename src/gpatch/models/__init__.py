"""A name to a frozen victim: the paper's discriminator."""
