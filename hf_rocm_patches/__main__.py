import sys

from hf_rocm_patches.cli import main

sys.exit(main())
