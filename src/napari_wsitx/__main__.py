from napari_wsitx.cli import main

main()
