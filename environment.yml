# In a clone: conda env create -f environment.yml && conda activate leafcube
name: leafcube
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - aiohttp
  - charset-normalizer
  - click
  - filelock
  - fsspec
  - google-crc32c
  - llvmlite
  - lz4
  - numba
  - numcodecs
  - numpy
  - pandas
  - python-xxhash
  - pyyaml
  - s3fs
  - tqdm
  - xarray
  - yarl
  - zarr>=3.1.6
  - zstandard
  # The extras: plot, geo, hdf5 and dask.
  - matplotlib-base
  - pyproj
  - rioxarray
  - shapely
  - h5netcdf
  - h5py
  - dask-core
  - distributed
  - pip
  - pip:
      - .
