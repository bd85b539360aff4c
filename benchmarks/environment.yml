# The peers' own environment. They are never dependencies of the package.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - cmdstan=2.39
  - cmdstanpy=1.3
  - pip
  - pip:
      - diffrax==0.7.*
      - jax==0.12.*
      - numpyro==0.22.*
      - nutpie==0.16.*
      - pymc==6.5.*
      - stanli==0.24.*
