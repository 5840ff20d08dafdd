# The reaction of Shields et al., Nature 590, 89 (2021). Names and choices match their table of 1,728 yields:
#   labtide run examples/direct_arylation.yaml --replay direct_arylation.csv --export out.csv
name: direct-arylation
description: >
  Palladium-catalysed C-H arylation of 1-methyl-1H-imidazole-4-carbonitrile with 1-bromo-2-fluorobenzene.
  Bases, ligands and solvents are written as SMILES.
parameters:
  Base_SMILES:
    choices:
      - "O=C([O-])C.[K+]"  # KOAc
      - "O=C([O-])C(C)(C)C.[K+]"  # KOPiv
      - "O=C([O-])C.[Cs+]"  # CsOAc
      - "O=C([O-])C(C)(C)C.[Cs+]"  # CsOPiv
  Ligand_SMILES:
    choices:
      - "CC(C)C1=CC(C(C)C)=C(C(C(C)C)=C1)C2=C(P(C3CCCCC3)C4CCCCC4)C(OC)=CC=C2OC"  # BrettPhos
      - "CC(C)(C)P(C1=CC=CC=C1)C(C)(C)C"  # PPhtBu2
      - "CN(C)C1=CC=CC(N(C)C)=C1C2=CC=CC=C2P(C(C)(C)C)C3=CC=CC=C3"  # tBPh-CPhos
      - "P(C1CCCCC1)(C2CCCCC2)C3CCCCC3"  # PCy3 HBF4
      - "P(C1=CC=CC=C1)(C2=CC=CC=C2)C3=CC=CC=C3"  # PPh3
      - "CC(C1=C(C2=CC=CC=C2P(C3CCCCC3)C4CCCCC4)C(C(C)C)=CC(C(C)C)=C1)C"  # X-Phos
      - "P(C1=CC=CO1)(C2=CC=CO2)C3=CC=CO3"  # P(fur)3
      - "CP(C1=CC=CC=C1)C2=CC=CC=C2"  # PPh2Me
      - "CC(OC1=C(P(C2CCCCC2)C3CCCCC3)C(OC(C)C)=CC=C1)C"  # GorlosPhos HBF4
      - "FC(F)(F)C1=CC(P(C2=C(C3=C(C(C)C)C=C(C(C)C)C=C3C(C)C)C(OC)=CC=C2OC)C4=CC(C(F)(F)F)=CC(C(F)(F)F)=C4)=CC(C(F)(F)F)=C1"  # JackiePhos
      - "C[C@]1(O2)O[C@](C[C@]2(C)P3C4=CC=CC=C4)(C)O[C@]3(C)C1"  # CgMe-PPh
      - "CP(C)C1=CC=CC=C1"  # PPhMe2
  Solvent_SMILES:
    choices:
      - "CC(N(C)C)=O"  # DMAc
      - "CCCC#N"  # BuCN
      - "CCCCOC(C)=O"  # BuOAc
      - "CC1=CC=C(C)C=C1"  # p-Xylene
  Concentration: {levels: [0.057, 0.1, 0.153], unit: mol/L}
  Temp_C: {levels: [90, 105, 120], unit: °C}
objectives:
  yield: {goal: maximize, unit: "%"}
instrument: reactor
budget: 60
max_running: 3
