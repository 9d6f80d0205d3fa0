channels: [conda-forge]
dependencies: [datamash>=1.7]
