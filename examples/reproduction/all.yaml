# The gallery's figures at the paper's sizes, for --scale fast.
sweeps:
  [fig1.yaml, fig2.yaml, fig3.yaml, fig4.yaml, fig5.yaml, fig6.yaml, fig7.yaml, fig8.yaml, fig9.yaml,
   fig10.yaml, fig11.yaml]
