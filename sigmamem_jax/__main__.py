from sigmamem_jax.cli.app import main

main()
