"""The paper's generator and deployer, and the patch file."""
